// History's list, the Download menu, and downloads.

// Draws the list anew each time. What the user was typing or had the focus on stays with its own comparison.
workbench.history = (element, trigger, props, watch, server) => {
    const STORAGE_KEY = 'ort-workbench-labels';
    const [TYPING_MS, RETRY_MS, RUNNING_MS] = [500, 1000, 3000];
    const list = element.querySelector('div');
    const controls = (id) => [...list.querySelectorAll(`${id ? `[data-id="${id}"]` : '.wb-tray'} :is(button, input)`)];
    const idOf = (control) => control.closest('[data-id]')?.dataset.id;
    // Labels that the server has not yet taken. They outlive a reload, and go through when the app is back.
    const unsent = JSON.parse(sessionStorage.getItem(STORAGE_KEY)) ?? {};
    // Those that it has taken, since a list that was already on its way still has the old ones.
    let sent = {};
    let sending, labelTimer, runningTimer;

    function keep(afterMs) {
        sessionStorage.setItem(STORAGE_KEY, JSON.stringify(unsent));
        clearTimeout(labelTimer);
        labelTimer = setTimeout(send, afterMs);
    }

    async function send() {
        const [id, text] = Object.entries(unsent)[0] ?? [];
        if (!id || sending) {
            return;
        }
        sending = true;
        const answer = await server.label({ id, text });
        sending = false;
        if (answer && unsent[id] === text) {
            sent[id] = text;
            delete unsent[id];
        }
        answer?.refusal && workbench.refuse(answer.refusal);
        keep(answer ? 0 : RETRY_MS);
    }

    const picks = () => workbench.address().picks?.split(',') ?? [];

    function tick(picked = picks()) {
        list.querySelectorAll('[data-action=pick]').forEach((box) => (box.ariaChecked = picked.includes(box.value)));
        const [unpick, go] = list.querySelectorAll('[data-action=unpick], [data-most]');
        if (go) {
            unpick.hidden = !picked.length;
            go.disabled = picked.length < 2;
            go.textContent = `Put ${go.disabled ? 'them' : picked.length} side by side`;
        }
    }

    function pick(picked) {
        const most = Number(list.querySelector('[data-most]').dataset.most);
        if (picked.length > most) {
            const said = `Up to ${most} variants go side by side. Untick one first.`;
            return workbench.refuse(`<p class="wb-notice wb-problem" role="alert">${said}</p>`);
        }
        workbench.note({ picks: picked.join() });
        tick(picked);
    }

    function redraw() {
        const old = list.contains(document.activeElement) ? document.activeElement : null;
        const place = old && controls(idOf(old)).indexOf(old);
        list.innerHTML = props.value ?? '';
        for (const [id, text] of Object.entries({ ...sent, ...unsent })) {
            list.querySelector(`[data-id="${id}"] .wb-label`)?.setAttribute('value', text);
        }
        sent = {};
        tick();
        const same = old && controls(idOf(old))[place];
        same?.focus({ preventScroll: true });
        if (same?.matches('.wb-label')) {
            same.value = old.value; // The store trims a label, which would swallow the space just typed.
            same.setSelectionRange(old.selectionStart, old.selectionEnd);
        }
        clearTimeout(runningTimer);
        if (list.querySelector('[data-state=running]')) {
            runningTimer = setTimeout(() => list.checkVisibility() && trigger('click', { action: 'refresh' }), RUNNING_MS);
        }
    }

    workbench.listen(element, (event, used) => {
        const { action, subject, value } = used;
        if (action === 'pick') {
            return pick(picks().includes(value) ? picks().filter((other) => other !== value) : [...picks(), value]);
        }
        if (action === 'unpick') {
            return pick([]);
        }
        if (action === 'delete') {
            pick(picks().filter((other) => !other.startsWith(`${subject}/`)));
        }
        trigger(event, used);
    });
    list.addEventListener('input', ({ target }) => {
        unsent[idOf(target)] = target.value;
        keep(TYPING_MS);
    });
    list.addEventListener('change', send);
    addEventListener('workbench:address', () => tick());
    send();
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
