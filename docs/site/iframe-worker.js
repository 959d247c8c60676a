// A browser refuses to start a web worker from a page on disk, and the theme's search is one. There, this runs the
// worker's script in a hidden frame. The file's name keeps the theme from loading its own version from the network.
class FrameWorker extends EventTarget {
  constructor(url) {
    super();
    const frame = Object.assign(document.createElement("iframe"), { hidden: true });
    document.body.append(frame);
    this.scope = frame.contentWindow;
    this.scope.postMessage = (data) => this.dispatchEvent(new MessageEvent("message", { data }));
    this.scope.importScripts = (...urls) => Promise.all(urls.map((own) => this.load(new URL(own, url))));
    this.loaded = this.load(url);
  }

  load(src) {
    const page = this.scope.document;
    return new Promise((onload) => page.head.append(Object.assign(page.createElement("script"), { src, onload })));
  }

  postMessage(data) {
    this.loaded.then(() => this.scope.dispatchEvent(new MessageEvent("message", { data })));
  }
}

if (location.protocol === "file:") window.Worker = FrameWorker;
