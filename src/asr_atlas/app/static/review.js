// Gradio runs this with `element` and `server` in scope. Users' text only ever goes into textContent.
const getElement = (id) => element.querySelector(`#${id}`);
const editor = getElement("text"), player = getElement("player");
const TYPING_DELAY_MS = 250;
const visitedIndices = [];
let clip = { index: null }, hints = [], reasons = [];
let isBusy = false, typingTimer = null, lastRequest = Promise.resolve();

function createElement(tag, ...children) {
  const node = document.createElement(tag);
  node.append(...children);
  return node;
}

function createButton(label, key, action) {
  const node = createElement("button", label, ...(key ? [" ", createElement("kbd", key)] : []));
  node.onclick = action;
  return node;
}

// Requests go one at a time, so that the log has them in the order in which they were made.
function sendRequest(request) {
  lastRequest = lastRequest.then(async () => {
    const reply = await server.handle_request(request).catch(() => null);
    const error = reply ? reply.error : "Not saved: the command has stopped. Start it again, then retry.";
    getElement("error").textContent = error ?? "";
    return error ? null : reply;
  });
  return lastRequest;
}

async function navigate(request, addToHistory = true) {
  if (isBusy) return false;
  isBusy = editor.readOnly = true;
  if (typingTimer) saveUnconfirmedText();
  const reply = await sendRequest(request);
  if (reply && addToHistory && clip.index !== null) visitedIndices.push(clip.index);
  if (reply) showClip(reply);
  isBusy = editor.readOnly = false;
  return Boolean(reply);
}

function showClip(reply) {
  clip = reply;
  getElement("progress").textContent = clip.progress;
  getElement("clip").hidden = clip.index === null;
  getElement("done").hidden = clip.index !== null;
  if (clip.index === null) return player.pause();
  getElement("title").textContent = clip.title;
  getElement("state").textContent = clip.state;
  getElement("flags").replaceChildren(...clip.flags.map((flag) => createElement("li", flag)));
  getElement("versions").replaceChildren(...clip.versions.map(({ reviewer, text, rejection }, rank) => {
    const label = `${reviewer}: ${rejection ? `rejected for ${rejection}` : text}`;
    return createButton(label, rank < 2 ? `Ctrl+${8 + rank}` : "", () => save(rejection, text));
  }));
  editor.lang = clip.language;
  editor.value = clip.text;
  showHints(clip.hints);
  player.src = clip.audio;
  play();
}

function showHints(newHints) {
  hints = newHints;
  getElement("hints").replaceChildren(...hints.map(([original, advice, suggestions]) =>
    createElement("li", createElement("b", original), ` ${advice}`,
      ...suggestions.map((text) => createButton(text, "", () => applySuggestion(original, text))))));
}

function applySuggestion(original, suggestion) {
  // A number may touch a word, but not another digit; a word may touch no letter.
  const edge = /\d/.test(original) ? "\\d" : "[\\p{L}\\p{M}]";
  const escaped = original.replace(/[\\^$.*+?()[\]{}|/]/g, "\\$&");
  editor.value = editor.value.replace(new RegExp(`(?<!${edge})${escaped}(?!${edge})`, "u"), () => suggestion);
  editor.focus();
  saveUnconfirmedText();
}

function applyFirstHint() {
  const hint = hints.find(([, , suggestions]) => suggestions.length);
  if (hint && !isBusy) applySuggestion(hint[0], hint[2][0]);
}

async function saveUnconfirmedText() {
  clearTimeout(typingTimer);
  typingTimer = null;
  const index = clip.index;
  const reply = await sendRequest({ command: "type", index, text: editor.value });
  if (reply && index === clip.index) showHints(reply.hints);
}

function play() {
  player.currentTime = 0;
  // Browsers play nothing until the first key or click.
  player.play().catch(() => {});
  editor.focus();
}

const save = (rejection = "", text = editor.value) =>
  clip.index !== null && navigate({ command: "save", index: clip.index, text, rejection });
const skip = () => clip.index !== null && navigate({ command: "skip", index: clip.index });

async function goBack() {
  const index = visitedIndices.at(-1);
  if (index !== undefined && (await navigate({ command: "show", index }, false))) visitedIndices.pop();
}

function findAction(event) {
  // AltGr arrives as Ctrl and Alt together. Digits are read by key code, which also works on AZERTY.
  const control = (event.ctrlKey || event.metaKey) && !event.altKey;
  const digit = Number(/^(?:Digit|Numpad)(\d)$/.exec(event.code)?.[1]);
  if (event.key === "Escape") return play;
  if (event.key === "Enter" && control) return applyFirstHint;
  if (event.key === "Enter" && event.target.tagName !== "BUTTON") return () => save();
  if (event.altKey && event.key === "ArrowUp") return goBack;
  if (event.altKey && event.key === "ArrowDown") return skip;
  if (control && reasons[digit - 1]) return () => save(reasons[digit - 1]);
  const version = control && getElement("versions").children[digit - 8];
  return version ? () => version.click() : null;
}

document.addEventListener("keydown", (event) => {
  // While an input method is composing, it handles Enter and Esc.
  const action = !event.isComposing && event.keyCode !== 229 && findAction(event);
  if (!action) return;
  event.preventDefault();
  // A key that is held down must not skip through clips.
  if (!event.repeat) action();
});
editor.addEventListener("input", () => (typingTimer ??= setTimeout(saveUnconfirmedText, TYPING_DELAY_MS)));
const buttonActions = { save, play, suggest: applyFirstHint, skip, back: goBack };
for (const [id, action] of Object.entries(buttonActions)) getElement(id).onclick = () => action();

sendRequest({ command: "start" }).then((reply) => {
  if (!reply) return;
  reasons = reply.reasons;
  const activity = reply.settling ? "Settling disputes" : "Reviewing";
  getElement("heading").textContent = `${activity} as ${reply.reviewer}`;
  getElement("guidelines").replaceChildren(...reply.guidelines.map((line) => createElement("li", line)));
  getElement("reasons").replaceChildren(
    ...reasons.map((reason, index) => createButton(reason, `Ctrl+${index + 1}`, () => save(reason))));
  showClip(reply);
});
