// The list of changes beside two Netron panes. The app and the notebook both show it, from `GraphChanges.to_json()`.
import { Frame } from './frame.js';

const KINDS = { added: '+', removed: '−', changed: '~' };
const NOWHERE = { own: [], around: [] };

// Children that are strings become text, never markup.
function make(tag, name, children = [], properties = {}) {
    const element = Object.assign(document.createElement(tag), properties);
    element.className = name && `owx-${name}`;
    element.append(...[children].flat().filter(Boolean));
    return element;
}

const button = (text, title, onclick) => make('button', 'button', text, { type: 'button', title, onclick });
const number = (value) => value.toLocaleString('en');
// A module's name folds at its dots.
const folding = (name) => name.split(/(?<=\.)/).flatMap((part) => [part, document.createElement('wbr')]);

class Side {
    constructor(title, load) {
        this.frame = new Frame(load, (state) => this.describe(state));
        this.frame.element.title = `Netron: ${title.toLowerCase()}`;
        this.letter = make('span', 'letter');
        this.label = make('span', 'label');
        this.extent = make('span', 'extent');
        this.whole = button('Whole graph', 'A graph of thousands of nodes can take minutes to draw', () => {
            const whole = !this.frame.wanted.whole;
            this.whole.ariaPressed = whole;
            this.extent.textContent = 'Drawing…';
            this.frame.show({ whole });
        });
        const find = button('Find', 'Search the whole graph by operator, module or tensor', () => this.frame.find());
        this.element = make('figure', 'side', [
            make('figcaption', '', [make('b', '', title), this.letter, this.label]),
            this.frame.element,
            make('div', 'tools', [this.extent, this.whole, find]),
        ]);
    }

    open({ label, letter, colour, marks, modules, nodes }, graph, spot) {
        this.nodes = nodes;
        Object.assign(this.label, { textContent: label, title: label });
        Object.assign(this.letter, { textContent: letter, style: `background: ${colour}` });
        this.extent.textContent = 'Drawing…';
        this.frame.open({ graph, marks, modules, spot });
    }

    describe({ drawn, total, whole, small }) {
        // Netron's own total holds some constants, and leaves out the bodies of loops and branches.
        const all = `${number(this.nodes)} nodes`;
        this.extent.textContent = drawn < total ? `${number(drawn)} of ${all}` : `All ${all}`;
        this.extent.title = drawn < total ? 'A dashed node has more neighbours. Double-click it to see them.' : '';
        this.whole.ariaPressed = this.frame.wanted.whole = whole;
        this.whole.hidden = small;
    }
}

export class Explorer {
    // `load(iframe)` gives a frame Netron's page. `onStep(index)` hears which change the user went to.
    constructor(load, onStep = () => {}) {
        this.onStep = onStep;
        this.sides = ['Before', 'After'].map((title) => new Side(title, load));
        this.counts = make('div', 'counts');
        this.position = make('span', 'position', [], { role: 'status' });
        this.previous = button('Previous', 'The previous change', () => this.step(this.current - 1));
        this.next = button('Next', 'The next change', () => this.step(this.current + 1));
        this.places = make('select', 'places', [], { ariaLabel: 'Place', onchange: () => this.centre() });
        this.heading = make('div', 'heading');
        this.list = make('div', 'list', [], { onkeydown: (event) => this.key(event) });
        this.note = make('p', 'note');
        this.ends = make('div', 'ends');
        const enlarge = button('Full screen', '', () => (document.fullscreenElement ? document.exitFullscreen() : this.element.requestFullscreen()));
        enlarge.hidden = !document.fullscreenEnabled;
        this.element = make('div', 'explorer', [
            // The buttons come first, so that nothing which changes with a step can move them.
            make('div', 'bar', [make('div', 'steps', [this.previous, this.next, this.position, this.places]), this.counts, enlarge]),
            make('div', 'body', [make('div', 'changes', [this.heading, this.list]), ...this.sides.map((side) => side.element)]),
            this.note,
            this.ends,
        ]);
        // JupyterLab would take the arrow keys for itself.
        this.element.dataset.lmSuppressShortcuts = 'true';
    }

    // `graphs` are two Blobs. It opens on the change at `first`.
    show(diff, graphs, first = 0) {
        this.changes = diff.changes;
        const chip = (kind, text) => make('span', `chip owx-${kind}`, text);
        this.counts.replaceChildren(
            ...Object.entries(KINDS).map(([kind, sign]) => chip(diff.counts[kind] ? kind : 'same', `${sign} ${number(diff.counts[kind])} ${kind}`)),
            chip('same', `${number(diff.counts.same)} unchanged`),
        );
        this.heading.replaceChildren(make('b', '', 'Changes'), make('span', '', diff.changes.length ? diff.timeTitle : ''));
        this.note.replaceChildren(make('b', '', diff.total), diff.changes.length ? ` ${diff.timeNote}` : '');
        this.ends.replaceChildren(...diff.graphEnds.map((text) => make('p', 'note', text)));
        this.rows = diff.changes.map((change, index) =>
            make('button', 'change', [make('span', 'text', change.text), make('span', 'time', change.time)], { type: 'button', onclick: () => this.step(index) }));
        this.list.replaceChildren(...diff.changes.flatMap((change, index) => {
            const earlier = diff.changes[index - 1];
            const turnsMinor = change.minor && !earlier?.minor;
            return [
                turnsMinor && make('p', 'group', 'Bookkeeping: shapes, reshapes and casts'),
                (turnsMinor || change.module !== earlier?.module) && make('p', 'module', folding(change.module || 'Outside any submodule')),
                this.rows[index],
            ].filter(Boolean);
        }));
        if (!diff.changes.length) {
            this.list.append(make('p', 'none', 'The two graphs have the same structure.'));
        }
        this.choose(this.rows[first] ? first : 0);
        this.sides.forEach((side, place) => side.open(diff.sides[place], graphs[place], this.spots[place]));
    }

    get spots() {
        return this.changes[this.current]?.places[this.places.selectedIndex].sides ?? [NOWHERE, NOWHERE];
    }

    choose(index) {
        this.current = index;
        this.rows.forEach((row, place) => Object.assign(row, { ariaCurrent: place === index, tabIndex: place === index ? 0 : -1 }));
        this.position.textContent = this.rows.length ? `${index + 1} of ${number(this.rows.length)}` : 'No changes';
        this.previous.disabled = index < 1;
        this.next.disabled = index >= this.rows.length - 1;
        const places = this.changes[index]?.places ?? [];
        this.places.replaceChildren(...places.map(({ module }, place) => new Option(`Place ${place + 1} of ${places.length}: ${module}`)));
        this.places.hidden = places.length < 2;
        // Not scrollIntoView, which would move the page too.
        const row = this.rows[index];
        const { scrollTop, clientHeight } = this.list;
        this.list.scrollTop = row ? Math.min(row.offsetTop - 64, Math.max(scrollTop, row.offsetTop + row.offsetHeight + 24 - clientHeight)) : 0;
    }

    step(index) {
        if (this.rows[index]) {
            this.choose(index);
            this.centre();
            this.onStep(index);
        }
    }

    centre() {
        this.sides.forEach((side, place) => side.frame.show({ spot: this.spots[place] }));
    }

    key(event) {
        const by = { ArrowUp: -1, ArrowDown: 1 }[event.key];
        if (by) {
            event.preventDefault();
            this.step(this.current + by);
            this.rows[this.current]?.focus({ preventScroll: true });
        }
    }

    close() {
        this.sides.forEach((side) => side.frame.close());
    }
}
