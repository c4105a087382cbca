// History's list, the Download menu, and downloads.

// Draws the list anew each time. What the user was typing or had the focus on stays with its own comparison.
workbench.history = (element, trigger, props, watch) => {
    const list = element.querySelector('div');
    const controls = (id) => [...list.querySelectorAll(`${id ? `[data-id="${id}"]` : '.wb-tray'} :is(button, input)`)];
    const idOf = (control) => control.closest('[data-id]')?.dataset.id;
    // Labels that were sent, since a list that was already on its way still has the old ones.
    const sent = new Map();
    let redrawing = false;

    function save(label) {
        if (label.matches('.wb-label') && label.value !== label.defaultValue) {
            sent.set(idOf(label), (label.defaultValue = label.value));
            trigger('click', { action: 'label', subject: idOf(label), value: label.value });
        }
    }

    function redraw() {
        const old = list.contains(document.activeElement) ? document.activeElement : null;
        const place = old && controls(idOf(old)).indexOf(old);
        redrawing = true;
        list.innerHTML = props.value ?? '';
        redrawing = false;
        for (const [id, text] of sent) {
            list.querySelector(`[data-id="${id}"] .wb-label`)?.setAttribute('value', text);
        }
        sent.clear();
        const same = old && controls(idOf(old))[place];
        same?.focus({ preventScroll: true });
        if (same?.matches('.wb-label') && old.value !== old.defaultValue) {
            same.value = old.value;
            same.setSelectionRange(old.selectionStart, old.selectionEnd);
        } else if (old && !same) {
            save(old);
        }
    }

    workbench.listen(element, trigger);
    list.addEventListener('focusout', ({ target }) => redrawing || save(target));
    list.addEventListener('keydown', ({ target, key }) => key === 'Enter' && save(target));
    // A button that is replaced between press and release gets no click, so a new list waits for the release.
    let released = Promise.resolve();
    list.addEventListener('pointerdown', () => {
        const pressed = new AbortController();
        released = new Promise((done) => pressed.signal.addEventListener('abort', () => setTimeout(done)));
        for (const type of ['pointerup', 'pointercancel', 'contextmenu']) {
            document.addEventListener(type, () => pressed.abort(), { signal: pressed.signal });
        }
    });
    watch('value', () => released.then(redraw));
    redraw();
};

document.addEventListener('keydown', ({ key }) => {
    const menu = document.querySelector('.wb-menu[open]');
    if (menu && key === 'Escape') {
        menu.open = false;
        menu.querySelector('summary').focus();
    }
});

document.addEventListener('click', ({ target }) => {
    const menu = document.querySelector('.wb-menu[open]');
    if (menu && !menu.contains(target)) {
        menu.open = false;
    }
});

// A browser does not tell the page that a download failed, so the page fetches the file itself.
document.addEventListener('click', async (event) => {
    const link = event.target.closest?.('a[download][href^="./files/"]');
    if (!link) {
        return;
    }
    event.preventDefault();
    const card = link.closest('section');
    card.querySelector('.wb-not-downloaded')?.remove();
    const response = await fetch(link.href).catch(() => null);
    if (response?.ok) {
        const [, download] = response.headers.get('Content-Disposition').match(/filename="(.*)"/);
        const href = URL.createObjectURL(await response.blob());
        Object.assign(document.createElement('a'), { href, download }).click();
        setTimeout(() => URL.revokeObjectURL(href), 60_000);
    } else {
        const reason = response?.status === 404 ? (await response.json()).detail : 'The app did not send the file.';
        const className = 'wb-notice wb-problem wb-not-downloaded';
        const notice = Object.assign(document.createElement('p'), { className, role: 'alert', textContent: `Not downloaded. ${reason}` });
        card.firstElementChild.after(notice);
    }
});
