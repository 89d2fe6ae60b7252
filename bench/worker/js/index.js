// The page that a user opens to make their browser the target. It shows the progress, and opens a frame for each worker.

const RETRY_MS = 1000;

/**
 * @param {string} id
 * @param {string} text
 */
function show(id, text) {
  /** @type {HTMLElement} */ (document.getElementById(id)).textContent = text;
}

/** @type {Record<string, (value: string, name: string) => void>} */
const ACTIONS = {
  open(page, name) {
    document.body.append(Object.assign(document.createElement("iframe"), { src: page, id: name, tabIndex: -1 }));
  },
  close: (_, name) => document.getElementById(name)?.remove(),
  stage: (text) => show("stage", text),
  left: (text) => show("left", text),
  trial: (text) =>
    document.getElementById("trials")?.append(Object.assign(document.createElement("li"), { textContent: text })),
  end(text) {
    isOver = true;
    show("stage", text);
    show("left", "");
  },
};

let isOver = false;
// It lasts through a reload, by which bench knows its target from another browser with the same address.
sessionStorage.visitor ??= String(Math.random());

function connect() {
  const address = new URL(`socket/index?visitor=${sessionStorage.visitor}`, location.href);
  const socket = new WebSocket(address.href.replace(/^http/, "ws"));
  const report = () => {
    if (socket.readyState === WebSocket.OPEN) socket.send(document.visibilityState);
    if (!document.hidden) navigator.wakeLock?.request("screen").catch(() => {});
  };
  socket.onopen = report;
  document.onvisibilitychange = report;
  socket.onmessage = ({ data }) => {
    const { action, value, name } = JSON.parse(data);
    ACTIONS[action](value, name);
  };
  socket.onclose = () => {
    for (const frame of document.querySelectorAll("iframe")) frame.remove();
    if (isOver) return;
    show("stage", "The connection is lost. Trying again.");
    setTimeout(connect, RETRY_MS);
  };
}

connect();
