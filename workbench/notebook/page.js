// Keeps JupyterLab's shortcuts off the controls, scrolls an answer into view, and tells the kernel when someone looks.

const SHARED = Symbol.for('ort-workbench.page');

function listenToThePage() {
    const shared = { clicked: null };
    window.addEventListener('click', (event) => {
        shared.clicked = event.target.closest?.('.owp');
        // The second half of a double click would remove another variant, or be refused a second run.
        if (event.detail > 1 && event.target.closest?.('.owp-once')) {
            event.stopPropagation();
        }
    }, true);
    // JupyterLab takes any focused element but a text box for the cell itself, so that `d d` on a list deletes the cell.
    // It looks for this attribute on that very element. Saving, and Shift+Enter, stay the notebook's.
    window.addEventListener('keydown', (event) => {
        if (event.target.closest?.('.owp')) {
            const notebooks = event.ctrlKey || event.metaKey || (event.shiftKey && event.key === 'Enter');
            event.target.toggleAttribute('data-lm-suppress-shortcuts', !notebooks);
        }
    }, true);
    return shared;
}

function render({ model, el }) {
    const shared = (globalThis[SHARED] ??= listenToThePage());
    const arrivals = new AbortController();

    for (const type of ['pointerover', 'focusin']) {
        window.addEventListener(type, (event) => {
            const part = el.closest('.owp');
            if (model.get('_wants_visits') && part?.contains(event.target) && !part.contains(event.relatedTarget)) {
                model.send('visited');
            }
        }, { signal: arrivals.signal });
    }
    model.on('msg:custom', ({ selector, block }) => {
        const part = el.closest('.owp');
        // A widget may be displayed several times. Only the view that was clicked moves the page.
        if (shared.clicked && part?.contains(shared.clicked)) {
            setTimeout(() => part.querySelector(selector)?.scrollIntoView({ block }), 100);
        }
    });
    model.send('shown');
    return () => arrivals.abort();
}

export default { render };
