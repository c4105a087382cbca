// The Graphs screen. It draws what the address names, and its controls only change the address.
workbench.graphs = (element) => {
    const part = (id) => element.querySelector(`#${id}`);
    const loading = import(new URL('./netron/explorer.js', location.href)).then(({ Explorer }) => {
        const made = new Explorer((frame) => (frame.src = './netron/view'), (index) => workbench.note({ change: index + 1 }));
        part('netron').append(made.element);
        return made;
    });
    let request, drawn, pickers;

    async function get(url, signal) {
        const response = await fetch(url, { signal });
        if (!response.ok) {
            throw new Error(response.statusText);
        }
        return response;
    }

    function setPickers(html) {
        const focused = [...element.querySelectorAll('#graph-pickers :is(button, select)')].indexOf(document.activeElement);
        part('graph-pickers').innerHTML = pickers = html;
        element.querySelectorAll('#graph-pickers :is(button, select)')[focused]?.focus();
    }

    async function draw(signal) {
        const screen = await (await get(`./files/graphs${location.search}`, signal)).json();
        const pair = screen.diff && JSON.stringify([screen.before, screen.after, screen.diff]);
        const fetchGraph = async (address) => (await get(`./netron/graph?key=${address}.onnx`, signal)).blob();
        const graphs = pair && pair !== drawn && (await Promise.all([screen.before, screen.after].map(fetchGraph)));
        const explorer = await loading;
        signal.throwIfAborted();
        // Everything changes at once, so no graph ever stands under another's name.
        if (screen.pickers !== pickers) {
            setPickers(screen.pickers);
        }
        part('graph-pair').hidden = !pair;
        const change = Number(workbench.address().change ?? 1) - 1;
        if (graphs) {
            Object.entries({ diff: screen.picture, plans: screen.plans, 'graph-files': screen.files })
                .forEach(([id, html]) => (part(id).innerHTML = html));
            explorer.show(screen.diff, graphs, change);
        } else if (pair && change !== explorer.current) {
            explorer.step(change);
        }
        drawn = pair;
        if (pair) {
            workbench.note({ before: screen.before, after: screen.after, variant: null, against: null });
        }
    }

    async function follow() {
        request?.abort();
        if (workbench.address().screen !== 'graphs') {
            return;
        }
        const { signal } = (request = new AbortController());
        part('graph-screen').ariaBusy = true;
        try {
            await draw(signal);
        } catch {
            if (signal.aborted) {
                return;
            }
            part('graph-pair').hidden = true;
            setPickers('<p class="wb-notice wb-problem" role="alert">The app did not send the graphs. Check that it is running, and reload the page.</p>');
        }
        part('graph-screen').ariaBusy = false;
    }

    function choose(before, after) {
        pickers = null;
        workbench.go({ before, after, change: null });
    }

    element.addEventListener('click', ({ target }) => {
        const { before, after } = target.closest('[data-before]')?.dataset ?? {};
        if (before) {
            choose(before, after);
        }
    });
    element.addEventListener('change', ({ target }) => {
        const side = target.closest('[data-side]');
        if (side) {
            // From a comparison with no graphs there is nothing to keep, and both sides go to the one that is chosen.
            const empty = [part('before'), part('after')].every((each) => !each.dataset.address.includes('/'));
            side.dataset.address = target.value;
            empty ? choose(null, target.value) : choose(part('before').dataset.address, part('after').dataset.address);
        }
    });
    addEventListener('workbench:address', follow);
    follow();
};
