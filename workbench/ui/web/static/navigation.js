// The address says which screen is open and what it shows, so a reload, a link, Back and Forward all work alike.
//   screen  experiment, results, graphs, history or side-by-side
//   show    a comparison's id, or the key of a run
//   picks   the variants that are ticked in the history, each as ID/POSITION
// The other keys are those of the Graphs screen, and belong to one `show`.
{
    const OF_GRAPHS = ['before', 'after', 'variant', 'against', 'change'];
    let tell = () => {};
    let tabClicked = false;

    const read = () => Object.fromEntries(new URLSearchParams(location.search));
    const screenOf = (address) => address.screen ?? (address.show ? 'results' : 'experiment');

    function write(method, changes) {
        const now = read();
        const anew = 'show' in changes && (changes.show !== now.show || changes.screen === 'graphs');
        const kept = Object.fromEntries(Object.entries(now).filter(([key]) => !(anew && OF_GRAPHS.includes(key))));
        const { show, screen, ...rest } = { ...kept, screen: screenOf(now), ...changes };
        const entries = Object.entries({ screen: screen === screenOf({ show }) ? null : screen, ...rest, show });
        const query = new URLSearchParams(entries.filter(([, value]) => (value ?? '') !== ''));
        const url = `${location.pathname}${query.size ? '?' : ''}${query}`.replaceAll('%2F', '/').replaceAll('%2C', ',');
        if (url !== location.pathname + location.search) {
            history[method](null, '', url);
        }
    }

    Object.assign(workbench, {
        address: () => ({ ...read(), screen: screenOf(read()) }),

        // Changes these keys of the address, as a step that Back undoes. `null` drops a key.
        go(changes) {
            write('pushState', changes);
            this.arrive();
        },

        // Changes them in place, and draws nothing.
        note: (changes) => write('replaceState', changes),

        // Makes a run or a comparison what Results and Graphs show when they are next opened.
        point: (show) => write('replaceState', { show }),

        arrive(selectTab = true) {
            const { screen, show, picks } = this.address();
            const subject = (screen === 'side-by-side' ? picks : show) ?? '';
            tell('click', { action: screen, subject, value: selectTab ? 'select' : '' });
            dispatchEvent(new Event('workbench:address'));
        },

        // Gradio selected a tab: at a click, but also when the page loads and when the address asked for it.
        enter(screen) {
            if (tabClicked && screen !== this.address().screen) {
                write('pushState', { screen });
                this.arrive(false);
            }
            tabClicked = false;
            scrollTo(0, 0);
            // Plots that were drawn while their screen was hidden do not know their width.
            requestAnimationFrame(() => dispatchEvent(new Event('resize')));
        },

        // Links the address to the server, which may ask to go somewhere, or say which id a run's key turned into.
        navigate(trigger, props, watch) {
            tell = trigger;
            watch('value', () => {
                const { go, rename } = props.value ?? {};
                if (go) {
                    this.go(go);
                } else if (rename?.[0] === read().show) {
                    this.point(rename[1]);
                }
            });
        },
    });

    addEventListener('popstate', () => workbench.arrive());
    document.addEventListener('click', ({ target }) => (tabClicked = Boolean(target.closest?.('.tab-wrapper'))), true);
    document.addEventListener('click', ({ target }) => {
        // Naming the comparison in view again drops the graphs that were chosen before, which may be another's.
        const { go, show = go === 'graphs' && read().show } = target.closest?.('button[data-go]')?.dataset ?? {};
        if (go) {
            workbench.go(show ? { screen: go, show } : { screen: go });
        }
    });
}
