// The pane as the app serves it. Every address is relative to the page.
import { showGraph } from './pane.js';

async function get(url, problem) {
    const response = await fetch(url);
    if (!response.ok) {
        throw new Error(problem);
    }
    return response;
}

showGraph({
    graph: async () => (await get(`graph${location.search}`, 'This graph is no longer available.')).blob(),
    metadata: async () => (await get('onnx-metadata.json', 'Netron could not be loaded.')).text(),
    workerUrl: 'worker.js',
});
