// Netron's view, made to show a diff: it colours nodes, goes to a change, and draws only its surroundings.
import { Wiring } from './excerpt.js';

const ALWAYS_WHOLE = 60;
const SIGNS = { added: '+', removed: '−', changed: '~' };
const LEAST_ZOOM = 0.65;

function svg(tag, attributes, text = '') {
    const element = document.createElementNS('http://www.w3.org/2000/svg', tag);
    Object.entries(attributes).forEach(([name, value]) => element.setAttribute(name, value));
    element.textContent = text;
    return element;
}

export const marked = (View) => class extends View {
    // `marks` maps names of nodes to added, removed or changed. Without it, this is plain Netron.
    marks = null;
    // The names of the nodes of each PyTorch module.
    modules = {};
    spot = { own: [], around: [] };
    whole = false;
    // Where the user went from the spot, by Find or a double click.
    visited = null;
    wiring = null;
    drawn = new Set();
    // Set by the pane: `later(work)` runs one drawing at a time, and `report(state)` tells the page outside.
    later = null;
    report = null;

    get target() {
        return super.target;
    }

    // Netron's sidebars assume a target, and stay open while another excerpt is drawn.
    set target(value) {
        if (value || !this.marks) {
            super.target = value;
        }
    }

    get seeds() {
        const seeds = this.visited ? [this.visited] : this.wiring.nodes([...this.spot.own, ...this.spot.around]);
        return seeds.length ? seeds : this.wiring.graph.nodes.slice(0, ALWAYS_WHOLE / 2);
    }

    // Netron's active graph stays the whole one, so Find searches all of it.
    async render(graph, signature) {
        if (!this.marks || !graph || graph !== this.model.modules[0]) {
            return super.render(graph, signature);
        }
        if (this.wiring?.graph !== graph) {
            this.wiring = new Wiring(graph);
            // Find searches a node's identifier, and the sidebar shows it.
            for (const [module, names] of Object.entries(this.modules)) {
                this.wiring.nodes(names).forEach((node) => (node.identifier = module));
            }
        }
        const small = graph.nodes.length <= ALWAYS_WHOLE;
        const part = this.whole || small ? graph : this.wiring.excerpt(this.seeds);
        this.drawn = new Set();
        const status = await super.render(part, signature);
        if (status === 'cancel') {
            this.whole = false;
            return this.render(graph, signature);
        }
        if (status === '') {
            this.drawn = new Set(part.nodes);
            this.paint();
            this.extendSelection();
            this.centre();
            this.report({ drawn: part.nodes.length, total: graph.nodes.length, whole: this.whole, small });
        }
        return status;
    }

    // Netron calls this to unfold an If or a Loop, and would draw the whole graph, unmarked.
    async refresh(anchor) {
        if (!this.marks || this.activeTarget !== this.wiring.graph) {
            return super.refresh(anchor);
        }
        this._path[0].state = { zoom: this.target.zoom, blocks: this.target.blocks };
        this.visited = this.wiring.nodeOf(anchor.value) ?? this.visited;
        return this.later(() => this.redraw());
    }

    async redraw() {
        const focused = document.activeElement;
        if (this.activeTarget === this.wiring.graph) {
            await this.render(this.activeTarget, null);
        } else {
            await this._updateActiveTarget([{ target: this.wiring.graph, signature: null }]);
        }
        document.body.className = 'default';
        focused.focus();
    }

    async goTo(spot, whole) {
        const hasAll = this.drawn.size === this.wiring.graph.nodes.length && this.activeTarget === this.wiring.graph;
        const stays = hasAll && whole === this.whole;
        if (this._sidebar.identifier !== 'find') {
            this._sidebar.close(); // It describes a node of the last change.
        }
        Object.assign(this, { spot, whole, visited: null });
        return stays ? this.centre() : this.redraw();
    }

    elementOf(node) {
        return this.target.find(node).element;
    }

    paint() {
        for (const node of this.drawn) {
            const element = this.elementOf(node);
            const mark = this.marks.get(Wiring.nameOf(node));
            element.classList.toggle('rim', this.wiring.neighbours(node).some((other) => !this.drawn.has(other)));
            element.addEventListener('dblclick', () => this.visit(node).then(() => this.show(null)));
            if (mark) {
                element.classList.add('marked', mark);
                element.append(svg('circle', { class: 'badge', r: 6.5 }), svg('text', { class: 'badge', y: 3.7 }, SIGNS[mark]));
            }
        }
    }

    visit(node) {
        return this.later(() => {
            this.visited = node;
            return this.drawn.size === this.wiring.graph.nodes.length ? this.centre() : this.redraw();
        });
    }

    // A sidebar may name what the excerpt leaves out. Then its surroundings are drawn first.
    extendSelection() {
        const { target } = this;
        for (const method of ['select', 'activate']) {
            const choose = target[method].bind(target);
            target[method] = (chosen, source) => {
                const node = source === 'sidebar' && chosen && this.wiring.nodeOf([chosen].flat()[0]);
                if (!node || this.drawn.has(node)) {
                    return choose(chosen, source);
                }
                this.visit(node).then(() => this.drawn.has(node) && this.target[method](chosen, source));
                return [];
            };
        }
    }

    // Rings the nodes of the spot, and brings as many of them into view as can be read at once.
    centre() {
        const [own, around] = [this.spot.own, this.spot.around].map((names) => this.wiring.nodes(names).filter((node) => this.drawn.has(node)));
        document.querySelectorAll('.ring').forEach((ring) => ring.remove());
        for (const node of own.length ? own : around) {
            const { width, height, element } = this.target.find(node);
            const box = { x: -5, y: -5, width: width + 10, height: height + 10, rx: 9 };
            element.prepend(svg('rect', { class: own.length ? 'ring' : 'ring beside', ...box }));
        }
        const wanted = this.visited ? [this.visited] : ([own, around].find((nodes) => nodes.length) ?? this.seeds);
        const placed = wanted.map((node) => this.target.find(node)).filter(Boolean);
        if (placed.length) {
            this.bringIntoView(placed);
        }
    }

    // All of these drawn nodes; or, if they lie too far apart to be read, the largest group.
    bringIntoView(placed) {
        const view = document.getElementById('target');
        const [width, height] = [view.clientWidth - 40, view.clientHeight - 70];
        const span = (lows, highs) => [Math.min(...lows), Math.max(...highs)];
        const fitting = (nodes) => {
            const [left, right] = span(nodes.map((n) => n.x - n.width / 2), nodes.map((n) => n.x + n.width / 2));
            const [top, bottom] = span(nodes.map((n) => n.y - n.height / 2), nodes.map((n) => n.y + n.height / 2));
            return Math.min(1, width / (right - left), height / (bottom - top));
        };
        const near = (a) => placed.filter((b) => Math.max(Math.abs(a.x - b.x) / width, Math.abs(a.y - b.y) / height) < 0.45 / LEAST_ZOOM);
        const shown = fitting(placed) >= LEAST_ZOOM ? placed : placed.map(near).reduce((a, b) => (b.length > a.length ? b : a));
        this.target.zoom = Math.max(LEAST_ZOOM, fitting(shown));
        const boxes = shown.map(({ element }) => element.getBoundingClientRect());
        const [left, right] = span(boxes.map((box) => box.left), boxes.map((box) => box.right));
        const [top, bottom] = span(boxes.map((box) => box.top), boxes.map((box) => box.bottom));
        view.scrollBy((left + right - view.clientWidth) / 2, (top + bottom - view.clientHeight) / 2);
    }
};
