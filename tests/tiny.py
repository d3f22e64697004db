"""Tiny random models with the real architectures, saved as Hugging Face saves the real ones."""

import torch
import transformers as hf
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers

from bench.random_bundle import save_source
from kcvqg import prompts
from kcvqg.tokens import Tokenizer as Codec
from kcvqg_export.lookahead import Lookahead
from kcvqg_export.model import Kcvqg
from kcvqg_export.recipe import Recipe
from kcvqg_export.samples import CALIBRATION, CHECK
from kcvqg_train.data import written_examples
from kcvqg_train.followers import find_followers

GRAPHS = ("vision", "text", "memory", "focus", "llm", "fact_encoder", "discriminator", "decoder")
NAMES = ["cat", "black cat", "cup", "rocket", "spoon", "tower", "table", "lamp", "sky", "zebra"]
VOCABULARY = 2048
START, END = 0, 1
SIZES = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2, "num_attention_heads": 4}
TOKENS = {"vocab_size": VOCABULARY, "bos_token_id": START, "eos_token_id": END, "pad_token_id": END}


def tokenizer():
    result = Tokenizer(models.BPE())
    result.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    result.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=VOCABULARY,
        special_tokens=["<s>", "</s>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    own = [
        prompts.worked_instruction(),
        " Photo\nFact\nTopic\nAnswer",
        *map(" ".join, (*CALIBRATION, *CHECK)),
    ]
    result.train_from_iterator(
        own * 50 + [f"{e.fact} {e.question}" for e in written_examples()[::5]], trainer
    )
    result.post_processor = processors.TemplateProcessing(
        single="<s> $A </s>", special_tokens=[("<s>", START), ("</s>", END)]
    )
    return result


def save_models(folder):
    """Gives a Source for each of siglip, clip, gpt2, bart and llama."""
    torch.manual_seed(0)
    towers = {
        "text_config": SIZES | TOKENS | {"max_position_embeddings": 32},
        "vision_config": SIZES | {"image_size": 224, "patch_size": 16},
    }
    bart = {f"{side}coder_{key}": n for side in ("en", "de") for key, n in (("layers", 2), ("ffn_dim", 128))}
    built = {
        "siglip": hf.SiglipModel(hf.SiglipConfig(**towers)),
        "clip": hf.CLIPModel(hf.CLIPConfig(**towers, projection_dim=48)),
        "gpt2": hf.GPT2LMHeadModel(
            hf.GPT2Config(n_embd=64, n_layer=2, n_head=4, initializer_range=0.1, **TOKENS)
        ),
        "bart": hf.BartModel(
            hf.BartConfig(d_model=64, encoder_attention_heads=4, init_std=0.1, **bart, **TOKENS)
        ),
        "llama": hf.LlamaForCausalLM(
            hf.LlamaConfig(num_key_value_heads=2, initializer_range=0.1, **SIZES, **TOKENS)
        ),
    }
    words = tokenizer()
    # A random LLM would never end a line. Here a fifth of the tokens are followed by a line break.
    llama, line_break = built["llama"], words.encode("\n", add_special_tokens=False).ids[0]
    with torch.no_grad():
        llama.model.embed_tokens.weight[::5, 0] += 1.5
        llama.lm_head.weight[line_break, 0] += 3
        for model in built.values():  # biases and norms start as zeros and ones, which would hide mix-ups
            for parameter in model.parameters():
                parameter += 0.05 * torch.randn_like(parameter) * (parameter.ndim == 1)
    return {name: save_source(model, words, folder / name) for name, model in built.items()}


def recipe(sources, vision="siglip"):
    return Recipe(
        vision=sources[vision],
        decoder=sources["gpt2"],
        fact_encoder=sources["bart"],
        llm=sources["llama"],
        cross_heads=2,
        cross_head_width=16,
        decoder_rank=4,
        llm_rank=2,
    )


def random_model(recipe):
    """With the parts that start at zero made random, so that each has an effect."""
    torch.manual_seed(1)
    model = Kcvqg(recipe)
    for name, tensor in model.trained().items():
        if not tensor.any():
            tensor.normal_(std=0.01 if name.startswith("llm") else 0.1)
    questions = [example.question for example in written_examples()[::100]]
    model.followers = find_followers(Codec(model.tokenizers["decoder"]), questions)
    model.lookahead = Lookahead(model.llm, range(0, VOCABULARY, 2)).requires_grad_(False)
    return model
