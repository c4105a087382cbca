// The little that the page does without asking the server.
window.workbench = {
    // Sends a fragment's click event when one of its controls is used.
    listen(element, trigger) {
        const send = (control, value) => {
            trigger('click', { action: control.dataset.action, target: control.dataset.target ?? '', value });
        };
        element.addEventListener('change', ({ target }) => {
            if (target.dataset.action) {
                // Gradio patches attributes, and would leave what was typed in place when another row comes here.
                target.defaultValue = target.value;
                send(target, target.value);
            }
        });
        element.addEventListener('click', (event) => {
            const button = event.target.closest('button');
            // The second click of a double click would act twice, or on whatever has moved under the pointer.
            if (button?.dataset.action && event.detail > 1) {
                return;
            }
            if (!button || (button.dataset.confirm && !confirm(button.dataset.confirm))) {
                return;
            }
            if ('tick' in button.dataset) {
                button.setAttribute('aria-checked', button.getAttribute('aria-checked') !== 'true');
            } else if (button.dataset.scroll) {
                document.getElementById(button.dataset.scroll).scrollIntoView();
            } else if ('copy' in button.dataset) {
                this.copy(button);
            } else if ('sendTicked' in button.dataset) {
                const ticked = element.querySelectorAll('[data-tick][aria-checked="true"]');
                send(button, [...ticked].map((tick) => tick.value).join(' '));
            } else if (button.dataset.action) {
                send(button, button.value);
            }
        });
    },

    async copy(button) {
        const block = button.closest('section').querySelector('pre');
        // Browsers offer the clipboard only on localhost and over HTTPS. Elsewhere the selection has to do.
        getSelection().selectAllChildren(block);
        if (navigator.clipboard) {
            await navigator.clipboard.writeText(block.textContent);
            button.textContent = 'Copied';
            setTimeout(() => (button.textContent = 'Copy'), 1500);
        }
    },

    download(name, text) {
        if (text) {
            const link = document.createElement('a');
            link.href = URL.createObjectURL(new Blob([text], { type: 'application/json' }));
            link.download = name;
            link.click();
            setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
        }
        return '';
    },
};

// Gradio's text box reports input only on a key press, so it would miss deleting and pasting.
document.addEventListener('input', ({ target }) => {
    if (target.dataset.testid === 'textbox') {
        target.dispatchEvent(new KeyboardEvent('keypress', { bubbles: true }));
    }
});

// Two races in Gradio's client would each lose an edit:
// - It posts events side by side, so one can overtake another. Here each waits until the last was accepted.
// - It closes its stream of answers when none is due. An event that is accepted just then finds the stream still open,
//   and its answer waits until the next event opens another. So an empty event follows any stream that was shared.
{
    const send = window.fetch;
    let last = Promise.resolve();
    let shared = false;
    window.fetch = (resource, options) => {
        const url = resource.url ?? String(resource);
        if (url.includes('/queue/join')) {
            const post = () => send(resource, options).finally(() => (shared = true));
            return (last = last.then(post, post));
        }
        if (url.includes('/queue/data')) {
            shared = false;
            resource.signal?.addEventListener('abort', () => shared && document.getElementById('wake').click());
        }
        return send(resource, options);
    };
}
