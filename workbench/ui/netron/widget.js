// Asks the kernel for Netron and the graph, and shows them in a sandboxed frame.

function render({ model, el }) {
    // A widget may be displayed several times, and every view hears every answer.
    const view = Math.random().toString(36);
    let page, graph, frame;

    function say(text) {
        frame = null;
        const note = document.createElement('p');
        note.style.cssText = 'margin: 0; padding: 2em; text-align: center; opacity: 0.7';
        note.textContent = text;
        el.replaceChildren(note);
    }

    function ask() {
        say(model.get('_version') ? 'Waiting for the kernel to send the graph…' : 'No graph is chosen.');
        if (model.get('_version')) {
            model.send({ view, needs_page: !page });
        }
    }

    async function receive(message, buffers) {
        if (message.view !== view) {
            return;
        }
        if (message.error) {
            say(message.error);
            return;
        }
        graph = new Blob([buffers[0]]);
        if (buffers[1]) {
            page = new Response(new Blob([buffers[1]]).stream().pipeThrough(new DecompressionStream('gzip'))).text();
        }
        const next = document.createElement('iframe');
        next.title = 'Netron';
        next.sandbox = 'allow-scripts allow-downloads allow-popups';
        next.style.cssText = `display: block; width: 100%; height: ${model.get('height')}px; border: 0`;
        next.srcdoc = await page;
        el.replaceChildren((frame = next));
    }

    // The frame announces itself again whenever the notebook moves it, since that reloads it.
    function deliver(event) {
        if (frame && event.source === frame.contentWindow && event.data === 'ready') {
            frame.contentWindow.postMessage(graph, '*');
        }
    }

    el.style.boxSizing = 'border-box';
    window.addEventListener('message', deliver);
    model.on('msg:custom', receive);
    model.on('change:_version', ask);
    model.on('change:height', () => frame?.style.setProperty('height', `${model.get('height')}px`));
    ask();
    return () => window.removeEventListener('message', deliver);
}

export default { render };
