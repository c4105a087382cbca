function render({ model, el }) {
    // A widget may be displayed several times, and every view hears every answer.
    const view = Math.random().toString(36);
    const button = document.createElement('button');
    button.className = 'jupyter-button';
    button.textContent = model.get('description');
    button.onclick = () => model.send({ view });
    model.on('msg:custom', (message, buffers) => {
        if (message.view === view) {
            const href = URL.createObjectURL(new Blob([buffers[0]]));
            Object.assign(document.createElement('a'), { href, download: message.name }).click();
            setTimeout(() => URL.revokeObjectURL(href), 60000);
        }
    });
    el.append(button);
}

export default { render };
