// The part of a graph around some nodes. Netron needs minutes to lay out a few thousand nodes of a training graph,
// and then draws neighbours screens apart, since every saved activation is an edge from forward to backward.

const MOST_SEEDS = 150;
// Each further node pushes those of the change apart, so a large change gets little context.
const [LEAST_CONTEXT, USUAL_SIZE] = [4, 24];
// A mask that every layer reads is a neighbour of half the graph.
const HUB = 6;

const valuesOf = (list) => list.flatMap((argument) => argument.value).filter((value) => value.name && !value.initializer);

export class Wiring {
    // `graph` is Netron's own model of an ONNX graph.
    constructor(graph) {
        this.graph = graph;
        this.named = new Map(graph.nodes.map((node) => [Wiring.nameOf(node), node]));
        this.producers = new Map(graph.nodes.flatMap((node) => valuesOf(node.outputs).map((value) => [value, node])));
        this.consumers = new Map(graph.nodes.map((node) => [node, []]));
        for (const node of graph.nodes) {
            this.sources(node).forEach((source) => this.consumers.get(source).push(node));
        }
    }

    // As `drawn_name` in Python.
    static nameOf(node) {
        return node.outputs[0]?.value[0]?.name || node.name;
    }

    nodes(names) {
        return [...new Set(names)].map((name) => this.named.get(name)).filter(Boolean);
    }

    sources(node) {
        return valuesOf(node.inputs).map((value) => this.producers.get(value)).filter(Boolean);
    }

    neighbours(node) {
        return [...this.sources(node), ...this.consumers.get(node)];
    }

    // The node to go to for something that Netron's Find lists: a node, a connection or a weight.
    nodeOf(found) {
        const reads = (node) => node.inputs.some((input) => input === found || input.value.includes(found));
        return this.consumers.has(found) ? found : (this.producers.get(found) ?? this.graph.nodes.find(reads));
    }

    // A graph that Netron can draw: the seeds, and the nodes nearest to them.
    excerpt(seeds) {
        const kept = new Set(seeds.slice(0, MOST_SEEDS));
        const most = Math.max(kept.size + LEAST_CONTEXT, USUAL_SIZE);
        for (const node of kept) {
            const consumers = this.consumers.get(node);
            const next = [...this.sources(node), ...(consumers.length > HUB && node !== seeds[0] ? [] : consumers)];
            next.forEach((other) => kept.size < most && kept.add(other));
        }
        const used = new Set([...kept].flatMap((node) => valuesOf([...node.inputs, ...node.outputs])));
        const linked = (ends) => ends.filter((end) => used.has(end.value[0]));
        const { name, nodes, inputs, outputs } = this.graph;
        return { name, nodes: nodes.filter((node) => kept.has(node)), inputs: linked(inputs), outputs: linked(outputs) };
    }
}
