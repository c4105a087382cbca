// Draws the figures, after asking the kernel for Plotly if no other widget on the page has it yet.

const LIBRARY = Symbol.for('ort-workbench.plotly');
const CONFIG = { displaylogo: false, showSendToCloud: false };

async function unpack(buffer) {
    const source = await new Response(new Blob([buffer]).stream().pipeThrough(new DecompressionStream('gzip'))).text();
    const module = { exports: {} };
    new Function('module', 'exports', 'define', source)(module, module.exports, undefined);
    return module.exports;
}

function render({ model, el }) {
    let Plotly, asked, pictured;

    async function draw() {
        if (!globalThis[LIBRARY]) {
            if (!asked && model.get('_figures').length) {
                asked = true;
                el.textContent = 'Waiting for the kernel to send the plots…';
                model.send({});
            }
            return;
        }
        Plotly = await globalThis[LIBRARY];
        const figures = model.get('_figures').map((text) => JSON.parse(text));
        if (el.childNodes.length !== figures.length || !el.children.length) {
            clear();
            el.replaceChildren(...figures.map(() => Object.assign(document.createElement('div'), { className: 'ow-plot' })));
        }
        figures.forEach(({ data, layout }, place) => {
            const width = el.children[place].clientWidth;
            el.children[place].style.height = `${layout.height}px`;
            if (width) {
                Plotly.react(el.children[place], data, { ...layout, width }, CONFIG);
            }
        });
        const texts = model.get('_figures');
        if (model.get('_wants_pictures') && texts.length && texts !== pictured) {
            pictured = texts;
            const picture = async (text) => {
                const figure = JSON.parse(text);
                return [text, await Plotly.toImage(figure, { format: 'svg', width: 540, height: figure.layout.height })];
            };
            model.send(Object.fromEntries(await Promise.all(texts.map(picture))));
        }
    }

    function clear() {
        [...el.children].forEach((plot) => Plotly?.purge(plot));
    }

    // A notebook changes a cell's width without the window changing, and attaches a cell only once it is near.
    let width = 0;
    const observer = new ResizeObserver(() => {
        if (el.clientWidth !== width) {
            width = el.clientWidth;
            requestAnimationFrame(draw);
        }
    });

    el.classList.add('owp-plots');
    model.on('msg:custom', (_, buffers) => {
        globalThis[LIBRARY] ??= unpack(buffers[0]);
        draw();
    });
    model.on('change:_figures', draw);
    observer.observe(el);
    return () => {
        observer.disconnect();
        clear();
    };
}

export default { render };
