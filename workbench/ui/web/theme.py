"""The theme, the style sheets and the script of the page. Fonts are the system's, so nothing is fetched."""

from importlib import resources

import gradio as gr

from workbench.ui.views import sections
from workbench.ui.views.markup import asset

THEME = gr.themes.Base(
    primary_hue="blue",
    neutral_hue="gray",
    font=["system-ui", "Segoe UI", "sans-serif"],
    font_mono=["ui-monospace", "Menlo", "Consolas", "monospace"],
).set(
    body_background_fill="#f5f6f8",
    body_background_fill_dark="#0f1319",
    body_text_color_subdued="#5d6573",
    body_text_color_subdued_dark="#9aa3b2",
    block_background_fill="#ffffff",
    block_background_fill_dark="#181d26",
    block_title_text_color="*body_text_color",
    block_title_text_color_dark="*body_text_color",
    block_title_text_size="13px",
    block_title_text_weight="500",
    border_color_primary="#dde1e7",
    border_color_primary_dark="#2f3745",
    color_accent="#2f74c0",
    input_background_fill="#ffffff",
    input_background_fill_dark="#10151c",
    input_border_width="1px",
    input_border_color_dark="#3a4352",
    input_border_color_focus="*color_accent",
    input_border_color_focus_dark="*color_accent",
    input_padding="7px 10px",
    button_border_width="1px",
    button_medium_text_size="13px",
    button_medium_text_weight="500",
    button_medium_padding="7px 14px",
    button_primary_background_fill="#1f5fa8",
    button_primary_background_fill_dark="#2f74c0",
    button_primary_background_fill_hover="#184e8c",
    button_primary_background_fill_hover_dark="#2a69ae",
    button_secondary_background_fill="*block_background_fill",
    button_secondary_background_fill_dark="*block_background_fill",
    button_secondary_background_fill_hover="#eef1f5",
    button_secondary_background_fill_hover_dark="#232a36",
)


def static(name: str) -> str:
    return resources.files("workbench.ui.web").joinpath("static", name).read_text(encoding="utf-8")


def head() -> str:
    # Given as `css`, the sheets would be rewritten by Gradio, which drops the rules that it cannot parse.
    names = sorted(file.name for file in resources.files("workbench.ui.web").joinpath("static").iterdir())
    sheets = sections.CSS + "".join(static(name) for name in names if name.endswith(".css"))
    scripts = "".join(f"<script>{static(name)}</script>" for name in names if name.endswith(".js"))  # app.js is first.
    return f"<style>{sheets}</style>{scripts}<script>{asset('copy.js')}</script>"
