// One Netron pane, from outside. Graphs reach it by message, so the frame never navigates and adds nothing to Back.

export class Frame {
    // `load(iframe)` gives the frame Netron's page. `onState` hears how much of the graph is drawn.
    constructor(load, onState = () => {}) {
        this.element = document.createElement('iframe');
        this.element.title = 'Netron';
        load(this.element);
        this.wanted = { version: 0 };
        this.hear = ({ source, data }) => {
            if (source && source === this.element.contentWindow) {
                // The frame announces itself again whenever a notebook moves it, since that reloads it.
                data.ready ? this.show() : onState(data);
            }
        };
        window.addEventListener('message', this.hear);
        // Gradio and JupyterLab both mark the body when their theme changes.
        this.theme = new MutationObserver(() => this.post({}));
        this.theme.observe(document.body, { attributes: true });
    }

    // `graph` is a Blob; `error` is said in its place.
    open({ graph, error, marks = null, modules = {}, spot = null }) {
        this.wanted = { version: this.wanted.version + 1, graph, error, marks, modules, spot, whole: false };
        this.show();
    }

    // Takes a new `spot` or `whole`.
    show(changes = {}) {
        Object.assign(this.wanted, changes);
        this.post(this.wanted.version ? { show: this.wanted } : {});
    }

    find() {
        this.element.focus();
        this.post({ find: true });
    }

    post(message) {
        const [red, green, blue] = getComputedStyle(this.element).color.match(/[\d.]+/g)?.map(Number) ?? [];
        this.element.contentWindow?.postMessage({ ...message, dark: red + green + blue > 384 }, '*');
    }

    close() {
        window.removeEventListener('message', this.hear);
        this.theme.disconnect();
    }
}
