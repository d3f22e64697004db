const $ = (id) => document.getElementById(id);

let photo = null; // a Blob, or null while the camera is on
let asking = new AbortController();

/** Shows one of the hint, the camera's video and the photo's frame. */
function stage(shown) {
  for (const id of ["hint", "video", "frame"]) $(id).hidden = id !== shown;
}

/** Forgets the last question, and the one that is on its way. */
function reset() {
  asking.abort();
  asking = new AbortController();
  $("result").hidden = $("attention").hidden = true;
  $("status").textContent = $("problem").textContent = "";
}

function setSource(blob, stream = null) {
  reset();
  $("video").srcObject?.getTracks().forEach((track) => track.stop());
  $("video").srcObject = stream;
  URL.revokeObjectURL($("photo").src);
  photo = blob;
  if (blob) $("photo").src = URL.createObjectURL(blob);
  stage(blob ? "frame" : "video");
  $("topic").focus({ preventScroll: true });
}

async function startCamera() {
  if (!navigator.mediaDevices) throw new Error("A browser allows the camera only on localhost or over HTTPS.");
  const video = { facingMode: "environment", width: { ideal: 1280 } };
  const stream = await navigator.mediaDevices.getUserMedia({ video }).catch((error) => {
    throw new Error(`The camera did not start (${error.message}): choose a photo instead.`);
  });
  setSource(null, stream);
  $("status").textContent = "Ask takes the photo.";
}

function snapshot(video) {
  const canvas = new OffscreenCanvas(video.videoWidth, video.videoHeight);
  canvas.getContext("2d").drawImage(video, 0, 0);
  return canvas.convertToBlob({ type: "image/jpeg", quality: 0.9 });
}

/** Amber where the topic draws attention. The model squashes the photo, so the map covers all of it. */
function drawAttention(rows) {
  const weights = rows.flat();
  const peak = Math.max(...weights);
  const map = new ImageData(rows[0].length, rows.length);
  weights.forEach((weight, index) => {
    const heat = weight / peak;
    map.data.set([255 * heat, 170 * heat, 50 * (1 - heat), 110], 4 * index);
  });
  const canvas = Object.assign($("attention"), { width: map.width, height: map.height, hidden: false });
  canvas.getContext("2d").putImageData(map, 0, 0);
}

async function ask() {
  if (!photo && $("video").videoWidth) setSource(await snapshot($("video")));
  reset();
  if (!photo) throw new Error("Choose a photo or start the camera first.");
  $("status").textContent = "Thinking…";
  const token = $("token").value.trim();
  const response = await fetch(`ask?${new URLSearchParams({ topic: $("topic").value })}`, {
    method: "POST",
    body: photo,
    headers: token ? { Authorization: `Bearer ${token}` } : {},
    signal: asking.signal,
  }).catch((error) => {
    throw error.name === "AbortError" ? error : new Error("The request did not reach the server: try again.");
  });
  if (response.status === 401) {
    $("lock").hidden = false;
    $("token").select();
    throw new Error(token ? "That token is wrong." : "This server needs its token.");
  }
  const reply = await response.json();
  if (!response.ok) throw new Error(reply.detail);
  $("status").textContent = "";
  $("question").textContent = reply.text;
  $("answer").textContent = reply.answer;
  $("fact").textContent = reply.knowledge ?? "None: it asked from the photo alone.";
  $("objects").textContent = reply.objects.join(", ");
  $("lock").hidden = true;
  $("result").hidden = false;
  drawAttention(reply.attention);
}

/** Runs `action` in place of the browser's own, and shows its error. */
function on(target, name, action) {
  target.addEventListener(name, async (event) => {
    event.preventDefault();
    try {
      await action(event);
    } catch (error) {
      if (error.name === "AbortError") return;
      $("status").textContent = "";
      $("problem").textContent = error.message;
    }
  });
}

function takeFile([file]) {
  if (file) setSource(file);
  $("file").value = ""; // so that choosing the same file again counts as a change
}

on($("form"), "submit", ask);
on($("camera"), "click", startCamera);
on($("choose"), "click", () => $("file").click());
on($("file"), "change", (event) => takeFile(event.target.files));
on(document, "dragover", () => {});
on(document, "drop", (event) => takeFile(event.dataTransfer.files));
on($("photo"), "error", () => {
  $("hint").textContent = "This browser cannot show that file, but the server may still read it.";
  stage("hint");
});
