// Asks the kernel for Netron and the graphs, and shows them in sandboxed frames: one plain pane, or the explorer.
import { Explorer } from './explorer.js';
import { Frame } from './frame.js';

function render({ model, el }) {
    // A widget may be displayed several times, and every view hears every answer.
    const view = Math.random().toString(36);
    const note = document.createElement('p');
    note.style.cssText = 'margin: 0; padding: 2em; text-align: center; opacity: 0.7';
    const stage = document.createElement('div');
    let page, viewer;

    function say(text) {
        note.textContent = text;
        note.hidden = !text;
        stage.hidden = Boolean(text);
    }

    function ask() {
        // What is on show stays until the answer comes, so that the cell does not jump.
        if (!viewer || !model.get('_version')) {
            say(model.get('_version') ? 'Waiting for the kernel to send the graph…' : 'No graph is chosen.');
        }
        if (model.get('_version')) {
            model.send({ view, needs_page: !page });
        }
    }

    function resize() {
        if (viewer instanceof Frame) {
            viewer.element.style.cssText = `display: block; width: 100%; height: ${model.get('height')}px; border: 0; color: var(--jp-ui-font-color1)`;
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
        const blobs = buffers.map((buffer) => new Blob([buffer]));
        if (message.has_page) {
            page = new Response(blobs.pop().stream().pipeThrough(new DecompressionStream('gzip'))).text();
        }
        const srcdoc = await page;
        if (!viewer) {
            const load = (frame) => Object.assign(frame, { sandbox: 'allow-scripts allow-downloads allow-popups', srcdoc });
            viewer = message.diff ? new Explorer(load) : new Frame(load);
            resize();
            stage.append(viewer.element);
        }
        say('');
        message.diff ? viewer.show(message.diff, blobs) : viewer.open({ graph: blobs[0] });
    }

    el.style.boxSizing = 'border-box';
    el.append(note, stage);
    model.on('msg:custom', receive);
    model.on('change:_version', ask);
    model.on('change:height', resize);
    ask();
    return () => viewer?.close();
}

export default { render };
