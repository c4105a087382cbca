// The Experiment screen. The form lives in this tab's session storage, with the edits that the server has not yet
// answered. Both go to the server whole, one request at a time, so no edit is lost or overtaken.
workbench.experiment = ({ element, props, server, upload, watch }) => {
    const STORAGE_KEY = 'ort-workbench-experiment';
    const RETRY_MS = 1000;
    const tab = { form: '', edits: [], opened: '', newest: '', ...JSON.parse(sessionStorage.getItem(STORAGE_KEY)) };
    const drawn = {};
    let busy = false;
    let timer, typedIn, uploads;

    const keep = () => sessionStorage.setItem(STORAGE_KEY, JSON.stringify(tab));
    const warn = (text) => Object.assign(element.querySelector('#connection'), { textContent: text, hidden: !text });

    function send(edit, control) {
        const [id] = crypto.getRandomValues(new BigUint64Array(1));
        tab.edits.push({ ...edit, id: id.toString(16), place: control?.closest('[data-place]')?.dataset.place });
        typedIn = control;
        keep();
        exchange();
    }

    async function exchange() {
        if (busy) {
            return;
        }
        busy = true;
        element.ariaBusy = tab.edits.length > 0;
        clearTimeout(timer);
        const edits = [...tab.edits];
        const answer = await server.exchange({ form: tab.form, edits });
        busy = false;
        if (!answer) {
            warn('The app does not answer. Your edits are kept, and go through when it is back.');
            timer = setTimeout(exchange, RETRY_MS);
            return;
        }
        tab.edits.splice(0, edits.length);
        tab.form = answer.form ?? tab.form;
        keep();
        warn(answer.fault ?? uploads ?? '');
        if (answer.file) {
            workbench.download('experiment.json', answer.file);
        }
        if (tab.edits.length) {
            return exchange(); // This answer would undo on the screen what was done meanwhile.
        }
        element.ariaBusy = false;
        if (answer.parts) {
            show(answer, edits.length > 0);
        }
    }

    function show({ parts, newest, askAgainMs }, edited) {
        const focused = element.contains(document.activeElement) ? document.activeElement : null;
        const runs = new Set(element.querySelectorAll('.wb-run'));
        const foundBefore = new Set(element.querySelectorAll('.wb-found'));
        for (const [id, html] of Object.entries(parts)) {
            // After an edit, even the same markup may have to put a refused value back.
            if (edited || drawn[id] !== html) {
                workbench.patch(element.querySelector(`#${id}`), (drawn[id] = html), edited ? typedIn : document.activeElement);
            }
        }
        // The keyboard goes on from the selected row, where a second Enter does no harm.
        if (focused && (!focused.isConnected || focused.disabled)) {
            element.querySelector('.wb-current .wb-variant').focus({ preventScroll: true });
        }
        if (edited && [...element.querySelectorAll('.wb-run')].some((run) => !runs.has(run))) {
            element.querySelector('#going').scrollIntoView({ block: 'nearest' });
        }
        // What a run found stands below the rows. It comes into view unless someone is at a field or a switch.
        const hasEnded = runs.size && !element.querySelector('.wb-run');
        const found = [...element.querySelectorAll('.wb-found')].find((each) => !foundBefore.has(each));
        if (hasEnded && !(focused && (isText(focused) || focused.closest('#editor')))) {
            (found ?? element.querySelector('#advice'))?.scrollIntoView({ block: 'nearest' });
        }
        if (newest !== tab.newest && element.checkVisibility()) {
            workbench.point((tab.newest = newest));
            keep();
        }
        if (askAgainMs) {
            timer = setTimeout(() => element.checkVisibility() && exchange(), askAgainMs);
        }
    }

    async function sendFile(control) {
        const [file] = control.files;
        warn((uploads = `Uploading ${file.name}…`));
        element.classList.add('wb-uploading');
        const uploaded = await upload(file).catch(() => null);
        element.classList.remove('wb-uploading');
        control.value = uploads = '';
        if (uploaded) {
            send({ action: control.dataset.action, value: uploaded.path }, control);
        } else {
            warn(`${file.name} was not uploaded: it is empty or over 4 GiB, or the connection was lost.`);
        }
    }

    const isText = (control) => control.matches('textarea, [type=text], [type=search]');
    const use = (control, typing) => {
        const { action, target } = control.dataset;
        const value = control.type === 'checkbox' ? String(control.checked) : control.value;
        send({ action, target, value, typing }, control);
    };
    element.addEventListener('input', ({ target }) => {
        if (target.dataset.action && isText(target) && !('whenDone' in target.dataset)) {
            use(target, true);
        }
    });
    element.addEventListener('change', ({ target }) => {
        if (target.type === 'file') {
            target.files.length && sendFile(target);
        } else if (target.dataset.action && (!isText(target) || target.matches('[data-when-done], [data-action=switch]'))) {
            use(target, false);
        }
    });
    element.addEventListener('click', (event) => {
        const control = event.target.closest('button, tr[data-action]');
        // The second click of a double click would land on whatever has moved under the pointer.
        if (!control || event.detail > 1) {
            return;
        }
        const { action, target, from, screen, show, before, after } = control.dataset;
        if ('unnamed' in control.dataset) {
            element.querySelector('#name').value = ''; // Typing may begin before the new variant is drawn.
        }
        if (action) {
            send({ action, target, value: (from ? element.querySelector(`#${from}`) : control).value }, control);
        } else if (screen) {
            workbench.go({ screen, show, before, after });
        } else if ('copy' in control.dataset) {
            workbench.copy(control);
        }
    });
    document.addEventListener('keydown', (event) => {
        const undoes = (event.ctrlKey || event.metaKey) && event.key.toLowerCase() === 'z';
        if (undoes && element.checkVisibility() && !isText(event.target)) {
            event.preventDefault();
            send({ action: event.shiftKey ? 'redo' : 'undo' });
        } else if ((event.ctrlKey || event.metaKey) && event.key === 'Enter' && element.checkVisibility() && !uploads) {
            event.preventDefault();
            event.target.matches('[data-when-done]') && use(event.target, false);
            send({ action: 'run-next' }, element.querySelector('#board'));
        }
    });
    // Someone who comes back from their editor may have changed the model.
    addEventListener('focus', () => element.checkVisibility() && exchange());

    // Another screen asks the form to take over a comparison by setting this component's value.
    const open = () => {
        if (props.value && props.value !== tab.opened) {
            tab.opened = props.value;
            send({ action: 'open', value: props.value.split(' ')[0] });
        }
    };
    watch('value', open);
    send({ action: 'load', value: tab.form ? '' : (new URLSearchParams(location.search).get('show') ?? '') });
    open();
    // Nothing is asked while another screen shows, since a run may be measuring.
    new ResizeObserver(() => {
        const wasShown = element.dataset.shown === 'true';
        element.dataset.shown = element.checkVisibility();
        !wasShown && element.checkVisibility() && exchange();
    }).observe(element);
};
