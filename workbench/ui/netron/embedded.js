// The pane inside a notebook: the page holds all of Netron, and the widget around it posts the graph.
import { showGraph } from './pane.js';

const graph = new Promise((resolve) => {
    window.addEventListener('message', (event) => {
        if (event.source === window.parent && event.data instanceof Blob) {
            resolve(event.data);
        }
    });
});
window.parent.postMessage('ready', '*');

showGraph({
    graph: () => graph,
    metadata: async () => document.getElementById('operator-metadata').textContent,
    workerUrl: import.meta.resolve('./worker.js'),
});
