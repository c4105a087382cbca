// The little that the page does without asking the server.
window.workbench = {
    // Sends a fragment's click event when one of its controls is used.
    listen(element, trigger) {
        const send = (control, value) => {
            trigger('click', { action: control.dataset.action, subject: control.dataset.target ?? '', value });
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

    // Says why something was not done, until the next click.
    refuse(html) {
        document.getElementById('refusal')?.remove();
        const box = Object.assign(document.createElement('div'), { id: 'refusal', innerHTML: html });
        document.querySelector('.gradio-container').append(box);
        document.addEventListener('click', ({ target }) => box.contains(target) || box.remove(), { capture: true });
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
        const link = document.createElement('a');
        link.href = URL.createObjectURL(new Blob([text], { type: 'application/json' }));
        link.download = name;
        link.click();
        setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
    },
};
