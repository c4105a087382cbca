// Starts Netron on one graph. `source` says where things come from:
// graph() gives a Blob, metadata() the operators' descriptions, and workerUrl the script that lays out the graph.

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

export async function showGraph(source) {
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
            return new Worker(source.workerUrl, { type: 'module' });
        }

        // A link that the user clicks must not replace the pane.
        openURL(url) {
            window.open(url, '_blank', 'noopener');
        }

        async start() {
            const dialog = document.getElementById('open-file-dialog');
            dialog.addEventListener('change', () => this._open(dialog.files[0], Array.from(dialog.files)));
            try {
                const [content] = await Promise.all([source.graph(), untilVisible()]);
                const file = new File([content], 'graph.onnx');
                await this._open(file, [file]);
                scrollToTheNodes();
            } catch (error) {
                document.body.className = 'welcome';
                await this.message(error.message);
            }
        }
    }

    await new view.View(new OfflineHost()).start();
}
