// The pane inside a notebook: the page holds all of Netron, and the widget around it posts the graph.
import { startPane } from './pane.js';

startPane({
    metadata: async () => document.getElementById('operator-metadata').textContent,
    workerUrl: import.meta.resolve('./worker.js'),
});
