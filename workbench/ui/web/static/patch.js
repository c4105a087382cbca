// Makes an element's content match new markup. Unlike Gradio's own patching, it finds an element again by its id and
// leaves alone what belongs to the user: the focus, the text being typed, and which sections are open.
workbench.patch = (element, html, typedIn) => {
    function children(old, fresh) {
        let here = old.firstChild;
        for (const next of [...fresh.childNodes]) {
            const match = next.id ? [...old.children].find((child) => child.id === next.id) : here?.id ? null : here;
            if (match?.nodeName !== next.nodeName) {
                old.insertBefore(next, here);
                continue;
            }
            while (here !== match) {
                here = here.nextSibling;
                here.previousSibling.remove();
            }
            here = match.nextSibling;
            update(match, next);
        }
        while (here?.nextSibling) {
            here.nextSibling.remove();
        }
        here?.remove();
    }

    function update(old, fresh) {
        if (old.nodeType !== Node.ELEMENT_NODE) {
            old.data !== fresh.data && (old.data = fresh.data);
            return;
        }
        const { value, checked } = fresh;
        for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
            if (name !== 'open' && old.getAttribute(name) !== fresh.getAttribute(name)) {
                fresh.hasAttribute(name) ? old.setAttribute(name, fresh.getAttribute(name)) : old.removeAttribute(name);
            }
        }
        children(old, fresh);
        const inUse = old === document.activeElement && (old === typedIn || 'whenDone' in old.dataset);
        if (old.type === 'checkbox') {
            old.checked = checked;
        } else if (old.matches('select') || (old.matches('[type=text], [type=search]') && !inUse)) {
            old.value !== value && (old.value = value);
        }
    }

    const fresh = document.createElement('template');
    fresh.innerHTML = html;
    children(element, fresh.content);
};
