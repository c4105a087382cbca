// The pane as the app serves it. Every address is relative to the page.
import { startPane } from './pane.js';

async function get(url, problem) {
    const response = await fetch(url);
    if (!response.ok) {
        throw new Error(problem);
    }
    return response;
}

const named = async () => (await get(`graph${location.search}`, 'This graph is no longer available.')).blob();

startPane({
    graph: location.search ? named : null,
    metadata: async () => (await get('onnx-metadata.json', 'Netron could not be loaded.')).text(),
    workerUrl: 'worker.js',
});
