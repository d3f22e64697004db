"""The server's page in a real Chromium, which has a fake camera."""

import shutil

import numpy as np
import pytest

playwright = pytest.importorskip("playwright.sync_api")

from kcvqg import QuestionGenerator
from kcvqg_export import SAMPLE_PHOTO
from serving import PATIENCE, TOKEN, encoded, held_back, serving

FLAGS = (
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-first-run",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--use-fake-device-for-media-stream",
    "--use-fake-ui-for-media-stream",
)
PIXELS = "canvas => [...canvas.getContext('2d').getImageData(0, 0, canvas.width, canvas.height).data]"


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not installed")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=chromium, args=FLAGS)


@pytest.fixture(scope="module")
def client(generator):
    with serving(generator) as client:
        yield client


@pytest.fixture
def page(browser):
    """Its scripts must not fail, break the content security policy, or fetch from another site."""
    page, errors, addresses = browser.new_page(), [], []
    page.set_default_timeout(1000 * PATIENCE)
    page.on("pageerror", lambda error: errors.append(error))
    page.on("console", lambda message: message.type == "error" and errors.append(message.text))
    page.on("request", lambda request: addresses.append(request.url.removeprefix("blob:")))
    yield page
    assert [error for error in errors if "the server responded with a status of 4" not in str(error)] == []
    assert all(address.startswith(page.url) for address in addresses)
    page.close()


def ask(page, topic):
    """The question or the problem that the page then shows."""
    page.get_by_label("Topic", exact=True).fill(topic)
    page.get_by_role("button", name="Ask").click()
    return page.locator("#question:visible, #problem:visible").text_content()


def upload(page, content):
    with page.expect_file_chooser() as chooser:
        page.get_by_role("button", name="Choose a photo").click()
    chooser.value.set_files({"name": "photo.jpg", "mimeType": "image/jpeg", "buffer": content})


def test_an_upload_gets_a_question_with_its_attention_over_the_photo(page, client, generator):
    expected = generator.ask(SAMPLE_PHOTO, "art & craft")
    page.goto(client.url)
    assert "Choose a photo" in ask(page, "art")
    upload(page, SAMPLE_PHOTO.read_bytes())
    assert ask(page, "art & craft") == expected.text
    assert page.inner_text("#objects") == ", ".join(expected.objects)
    canvas = page.locator("#attention")
    assert canvas.bounding_box() == page.locator("#photo").bounding_box()
    red = np.array(canvas.evaluate(PIXELS))[::4][expected.attention.ravel().argsort()]
    assert red[0] < red[-1] == 255 and (np.diff(red) >= 0).all()
    page.get_by_label("Attention map").uncheck()
    assert canvas.is_hidden()


def test_the_camera_takes_the_photo_and_then_stops(page, client):
    page.goto(client.url)
    page.get_by_role("button", name="Use the camera").click()
    video = page.locator("video:visible")
    track = video.evaluate_handle("video => video.play().then(() => video.srcObject.getTracks()[0])")
    width = video.evaluate("video => video.videoWidth")
    with page.expect_response("**/ask?*") as response:
        assert ask(page, "art").endswith("?")
    assert page.text_content("#question") == response.value.json()["text"]
    assert page.locator("#photo").evaluate("photo => photo.naturalWidth") == width
    assert track.evaluate("track => track.readyState") == "ended"


def test_a_new_photo_never_gets_the_last_ones_question(page, client, generator, frames, monkeypatch):
    page.goto(client.url)
    upload(page, encoded(frames[0]))
    page.fill("#topic", "art")
    with held_back(generator, monkeypatch):
        page.click("#ask")
        client.await_metric("kcvqg_queue 1.0")
        with page.expect_event("requestfailed"):
            upload(page, b"not a photo")
    assert "cannot read the image" in ask(page, "art") and page.is_hidden("#result")


def test_the_page_asks_for_the_token_and_shows_markup_as_text(page, bundle, generator, tmp_path):
    fact, answer = "<img src=x> It is <b>old</b>.", "<i>1900</i>"
    name = generator.see(SAMPLE_PHOTO).objects[0]
    (facts := tmp_path / "facts.csv").write_text(f"object,topic,fact,answer\n{name},art,{fact},{answer}\n")
    with serving(QuestionGenerator.load(bundle, facts=facts, llm=False), token=TOKEN) as client:
        page.goto(client.url)
        upload(page, SAMPLE_PHOTO.read_bytes())
        assert "needs its token" in ask(page, "art")
        page.get_by_label("Token").fill(TOKEN[1:])
        assert "wrong" in ask(page, "art")
        page.get_by_label("Token").fill(TOKEN)
        assert ask(page, "art").endswith("?")
        assert (page.inner_text("#fact"), page.inner_text("#answer")) == (fact, answer)
        assert page.locator("#result :is(img, b, i)").count() == 0
