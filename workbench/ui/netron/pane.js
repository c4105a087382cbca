// Starts Netron in a frame, and does what the page outside asks. `frame.js` is the other end.
// `source` says where things come from: metadata() gives the operators' descriptions, workerUrl is the script that lays
// out a graph, and graph() gives a Blob to start with, for a pane that has a window to itself.
import { marked } from './marked.js';

// Netron measures its text, and everything measures zero inside a hidden tab.
function untilVisible() {
    return new Promise((resolve) => {
        const observer = new ResizeObserver(() => {
            if (document.documentElement.clientWidth > 0) {
                observer.disconnect();
                resolve();
            }
        });
        observer.observe(document.documentElement);
    });
}

// Netron takes the focus when it has drawn, which would close the list or leave the cell that the user is in.
function leaveTheFocusOutside() {
    for (const { prototype } of [HTMLElement, SVGElement]) {
        const { focus } = prototype;
        prototype.focus = function (options) {
            if (document.hasFocus()) {
                focus.call(this, options);
            }
        };
    }
}

// Netron opens at the first input, which in a training graph often stands far from any node.
function scrollToTheNodes() {
    const view = document.getElementById('target');
    const { left, top, width, height } = view.getBoundingClientRect();
    const boxes = [...view.querySelectorAll('.graph-node')].map((node) => node.getBoundingClientRect());
    const near = (x, y) => boxes.filter((box) => Math.abs(box.x - x) < width / 2 && Math.abs(box.y - y) < height / 2);
    const enough = Math.min(6, boxes.length / 2);
    if (near(left + width / 2, top + height / 2).length < enough) {
        const first = boxes.sort((a, b) => a.y - b.y).find((box) => near(box.x, box.y).length >= enough) ?? boxes[0];
        view.scrollBy(first.x - left - width / 2, first.y - top - height / 3);
    }
}

// Netron follows the system's theme, but the app and JupyterLab each have a setting of their own.
const darkRules = [...document.styleSheets]
    .flatMap((sheet) => [...sheet.cssRules])
    .filter((rule) => rule.media?.mediaText.includes('prefers-color-scheme'));

function setTheme(dark) {
    darkRules.forEach((rule) => (rule.media.mediaText = dark ? 'all' : 'not all'));
    document.documentElement.classList.toggle('dark', dark);
}

export async function startPane(source) {
    leaveTheFocusOutside();
    window.exports = {};
    await Promise.all([import('./browser.js'), import('./view.js')]);
    const { browser, view } = window.exports;
    const readers = {
        './onnx': () => import('./onnx.js'),
        './onnx-proto': () => import('./onnx-proto.js'),
        './onnx-schema': () => import('./onnx-schema.js'),
    };

    class OfflineHost extends browser.Host {
        // Netron's own version of this method checks the release's age, asks for consent and starts analytics.
        async view(netron) {
            this._view = netron;
        }

        event() {}

        exception() {}

        async require(id) {
            if (!readers[id]) {
                throw new Error('This pane shows ONNX files only.');
            }
            return readers[id]();
        }

        async asset(name) {
            if (!name.endsWith('onnx-metadata.json')) {
                throw new Error(`This pane does not carry ${name}.`);
            }
            this.metadata ??= source.metadata();
            return this.metadata;
        }

        worker() {
            return (this.layouts = new Worker(source.workerUrl, { type: 'module' }));
        }

        // After each layout Netron "shows" an empty message, which hides the graph until its next change of page.
        async message(text, ...rest) {
            return text && super.message(text, ...rest);
        }

        // A link that the user clicks must not replace the pane.
        openURL(url) {
            window.open(url, '_blank', 'noopener');
        }

        async start() {
            const dialog = document.getElementById('open-file-dialog');
            dialog.addEventListener('change', () => this._open(dialog.files[0], Array.from(dialog.files)));
        }
    }

    const host = new OfflineHost();
    const netron = new (marked(view.View))(host);
    let queue = Promise.resolve();
    netron.later = (work) => (queue = queue.then(untilVisible).then(work).catch(explain));
    netron.report = (state) => window.parent.postMessage(state, '*');
    await netron.start();

    function explain(error) {
        document.body.className = 'welcome';
        host.message(error.message);
    }

    async function open({ graph, marks, modules, spot, error }) {
        netron._sidebar.close();
        Object.assign(netron, { marks: marks && new Map(Object.entries(marks)), modules, spot, visited: null, wiring: null });
        document.documentElement.classList.toggle('diff', Boolean(marks));
        if (error) {
            throw new Error(error);
        }
        const file = new File([graph], 'graph.onnx');
        await host._open(file, [file]);
        marks ? netron.wiring && netron.centre() : scrollToTheNodes();
    }

    // The page says all that it wants shown each time, so whatever was asked meanwhile can be skipped.
    let wanted, shown;
    async function catchUp() {
        const before = shown;
        if ((shown = wanted) === before) {
            return;
        }
        if (shown.version !== before?.version) {
            netron.whole = shown.whole;
            await open(shown);
        } else if (netron.wiring) {
            await netron.goTo(shown.spot, shown.whole);
        }
    }

    window.addEventListener('message', ({ source: sender, data }) => {
        if (sender !== window.parent) {
            return;
        }
        if ('dark' in data) {
            setTheme(data.dark);
        }
        if (data.find) {
            window.focus();
            queue.then(() => netron.find());
        }
        if (data.show) {
            // The layout of a whole graph can take minutes, and nobody waits for it any more.
            if (netron.marks && netron.whole && !netron.drawn.size && !data.show.whole) {
                host.layouts.dispatchEvent(new MessageEvent('message', { data: { type: 'terminate' } }));
                netron.dispose();
            }
            wanted = data.show;
            netron.later(catchUp);
        }
    });
    window.parent !== window && window.parent.postMessage({ ready: true }, '*');
    if (source.graph) {
        netron.later(async () => open({ graph: await source.graph() }));
    }
}
