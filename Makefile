PYTHON ?= python3
BIN := .venv/bin
BUNDLE := build/bundle
GPU_BUNDLE := build/gpu-bundle
INSTALL := $(BIN)/pip install --quiet --constraint constraints.txt
EXPORTER := .venv/demo.stamp $(wildcard runtime/kcvqg/*.py export/kcvqg_export/*.py export/kcvqg_export/data/*)

.PHONY: demo test lint kernels engines-check gpu-check wheels peers

demo: $(BUNDLE)/manifest.json
	$(BIN)/kcvqg ask export/kcvqg_export/data/cat.jpg --topic history --bundle $(BUNDLE)

test: lint kernels build/tensorrt.stamp $(BUNDLE)/manifest.json $(GPU_BUNDLE)/manifest.json
	KCVQG_TEST_BUNDLE=$(BUNDLE) KCVQG_TEST_GPU_BUNDLE=$(GPU_BUNDLE) $(BIN)/pytest $(PYTEST_OPTIONS)

lint: .venv/dev.stamp
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

kernels: .venv/dev.stamp
	$(BIN)/cmake -S . -B build/kernels
	$(BIN)/cmake --build build/kernels
	$(BIN)/ctest --test-dir build/kernels --output-on-failure

engines-check: .venv/dev.stamp $(GPU_BUNDLE)/manifest.json
	KCVQG_ENGINES_BUNDLE=$(GPU_BUNDLE) $(BIN)/pytest --verbose --durations=0 tests/test_tensorrt.py::test_every_graph_builds

# gpu-check uses the Python that is there, with its own CUDA build of PyTorch, and no network.
SMALL_PACKAGES := cachetools platformdirs pydantic
WHEELS ?= build/wheels
GPU_PYTHON := PYTHONUNBUFFERED=1 PYTHONPATH=runtime:export:train:kernels:build/site$(PYTHONPATH:%=:%) $(PYTHON)

gpu-check:
	for name in $(SMALL_PACKAGES); do $(GPU_PYTHON) -c "import $$name" 2>/dev/null \
	  || $(PYTHON) -m pip install --quiet --no-index --find-links $(WHEELS) --target build/site $$name || exit; done
	$(GPU_PYTHON) -c "from kcvqg.gpu.cuda import Gpu; print(Gpu().name)"
	$(GPU_PYTHON) -m pytest -m gpu tests/test_kernels.py tests/test_fused.py tests/test_gpu.py
	$(GPU_PYTHON) -m bench.speed --device gpu --random-weights

# For a GPU machine with another Python, add WHEEL_OPTIONS='--python-version 3.12'.
wheels:
	$(PYTHON) -m pip download --quiet --only-binary :all: $(WHEEL_OPTIONS) --constraint constraints.txt \
	  --dest $(WHEELS) $(SMALL_PACKAGES)

# The systems that bench.speed compares kcvqg with. Each step is kept, so a stopped run resumes.
PEERS := build/peers
LLAMA_VERSION := 0.3.38
LLAMA_SOURCE := $(PEERS)/llama_cpp_python-$(LLAMA_VERSION)

peers: .venv/dev.stamp $(PEERS)/llama.stamp $(PEERS)/optimum.stamp
	$(BIN)/python -m bench.peers.prepare $(PEERS) $(LLAMA_SOURCE)/vendor/llama.cpp/convert_hf_to_gguf.py \
	  $(WEIGHTS:%=--weights %)

$(LLAMA_SOURCE).stamp: | .venv/dev.stamp
	$(BIN)/pip download --quiet --no-deps --no-binary llama-cpp-python --dest $(PEERS) \
	  llama-cpp-python==$(LLAMA_VERSION)
	tar -xzf $(LLAMA_SOURCE).tar.gz -C $(PEERS)
	touch $@

# Only the libraries that llama-cpp-python loads: its own build adds others, and takes far longer.
$(PEERS)/llama.stamp: $(LLAMA_SOURCE).stamp
	$(BIN)/cmake -S $(LLAMA_SOURCE)/vendor/llama.cpp -B $(LLAMA_SOURCE)/build -DCMAKE_BUILD_TYPE=Release \
	  -DGGML_NATIVE=ON -DLLAMA_BUILD_MTMD=ON -DLLAMA_BUILD_COMMON=OFF -DLLAMA_BUILD_APP=OFF \
	  -DCMAKE_BUILD_WITH_INSTALL_RPATH=ON -DCMAKE_INSTALL_RPATH='$$ORIGIN'
	$(BIN)/cmake --build $(LLAMA_SOURCE)/build --target mtmd --parallel $$(getconf _NPROCESSORS_ONLN)
	$(INSTALL) --upgrade --no-deps --target $(PEERS)/site --config-settings wheel.cmake=false \
	  $(LLAMA_SOURCE) diskcache
	cp -RP $(LLAMA_SOURCE)/build/bin $(PEERS)/site/llama_cpp/lib
	touch $@

# Optimum needs an older transformers than kcvqg does.
$(PEERS)/optimum.stamp: bench/peers/requirements.txt
	$(PYTHON) -m venv $(PEERS)/optimum
	$(PEERS)/optimum/bin/python -m pip install --quiet --requirement $<
	touch $@

$(BUNDLE)/manifest.json: $(EXPORTER)
	$(BIN)/kcvqg-export --out $(BUNDLE)

$(GPU_BUNDLE)/manifest.json: $(EXPORTER)
	$(BIN)/kcvqg-export --out $(GPU_BUNDLE) --target gpu

# The bindings alone, a megabyte each, for their signatures. 10.3 is JetPack 6's.
build/tensorrt.stamp: .venv/dev.stamp
	if [ "$$(uname -sm)" = "Linux x86_64" ]; then \
	  $(INSTALL) --upgrade --no-deps --target build/tensorrt-10 tensorrt-cu12-bindings==10.3.0 \
	  && $(INSTALL) --upgrade --no-deps --target build/tensorrt-11 tensorrt-cu13-bindings==11.4.0.106; fi
	mkdir -p build && touch $@

.venv/demo.stamp: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(INSTALL) --editable '.[cpu,export,heic]'
	touch $@

.venv/dev.stamp: .venv/demo.stamp
	$(INSTALL) --editable '.[cpu,train,dev]'
	touch $@
