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
            } catch (error) {
                document.body.className = 'welcome';
                await this.message(error.message);
            }
        }
    }

    await new view.View(new OfflineHost()).start();
}
