// Makes the Copy button beside a line to paste work, in the app, the panel and a report.
if (!('owCopies' in document.documentElement.dataset)) {
    document.documentElement.dataset.owCopies = '';
    document.addEventListener('click', ({ target }) => {
        if (!target.matches?.('.ow-copy')) {
            return;
        }
        // `navigator.clipboard` exists only on localhost and over HTTPS. This works on any page.
        getSelection().selectAllChildren(target.previousElementSibling);
        target.textContent = document.execCommand('copy') ? 'Copied' : 'Selected';
        setTimeout(() => (target.textContent = 'Copy'), 1500);
    }, true);
}
