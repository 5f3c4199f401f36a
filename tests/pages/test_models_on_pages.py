import json

import bsviz
from app_test import control, metrics, open_app, page_text, shown_text, upload
from bsviz import wording
from bsviz.formats import links
from bsviz.pattern.editing.stacks import resized
from specs import make, window


def stack_of(app):
    return app.session_state.stack_history.current


def test_a_gallery_model_opens_with_its_cost_and_survives_a_reload():
    app = open_app("gallery")
    assert "KV cache at 131,072 tokens: **4.5 GiB**, or 50.0% of dense" in page_text(app)
    found = metrics(app.button(key="model_gemma-3-27b").click().run())
    assert (found["KV cache"], found["Layers for full reach"]) == ("10.4 GiB", "6")
    assert "62 layers, 32 query heads on 16 key heads" in page_text(app)
    assert "Model layers" not in [each.label for each in app.number_input]
    assert metrics(open_app("stack", query=dict(app.query_params))) == found


def test_a_model_takes_another_length_or_pattern_and_is_compared():
    stack, own = (
        bsviz.preset_stack("llama-3.1-8b", 9000),
        make(512, 128, window(99, "tokens"), causal=True),
    )
    app = open_app("stack", own, query={"stack": links.encode(stack)})
    app.button(key="pin_model").click().run()
    app.menu_button(key="change_layers_0").click("Give these layers the sidebar's pattern").run()
    control(app, "stack_tokens").set_value(16_384).run()
    table = app.table[0].value
    assert shown_text(app.warning).startswith("The model has only 32 layers. They join 34.9%")
    assert table["Model"].tolist()[::2] == ["Llama 3.1 8B (edited)", "Llama 3.1 8B"]
    assert table["KV cache"].tolist() == ["12.5 MiB", *["2.0 GiB"] * 3]
    app.button(key="drop_model").click().run()
    assert stack_of(app).model is None
    assert "not those of a real model" in page_text(app)


def test_a_model_s_reach_is_counted_at_its_own_depth_and_two_uploads_have_different_names():
    config = {"model_type": "mistral", "num_hidden_layers": 4, "max_position_embeddings": 1024}
    app = open_app("stack")
    upload(app, "stack_upload_0", json.dumps(config | {"sliding_window": 101}).encode())
    # Four layers look back 400 tokens, so the pairs at distances of 401 to 1,023 are not joined.
    assert metrics(app)["Unreachable pairs in 4 layers"] == wording.compact(623 * 624 // 2)
    assert app.slider[0].value == 4
    app.button(key="pin_model").click().run()
    assert len(set(app.table[0].value["Model"])) == 4


def test_costs_that_are_left_out_or_counted_differently_are_named():
    def page_of(name):
        return open_app("stack", query={"stack": links.encode(bsviz.preset_stack(name, 4096))})

    assert page_of("qwen3-next-80b").table[0].value["Prefill operations"][0] == "not counted"
    # A latent is 576 numbers as a key and 512 as a value. A head has 192 and 128.
    note = "2,176 operations for each pair and head, where the dense model needs 640"
    assert note in page_text(page_of("deepseek-v3.2"))


def test_an_uploaded_model_with_chosen_keys_has_a_cost_but_no_picture_or_reach():
    app = open_app("stack")
    config = {"model_type": "deepseek_v32", "max_position_embeddings": 8192}
    upload(app, "stack_upload_0", json.dumps(config).encode())
    assert metrics(app)["KV cache"] == "671.0 MiB"
    assert "Layers for full reach" not in metrics(app)
    assert "2,048 keys chosen at run time, latent cache" in page_text(app)


def test_a_model_uploaded_in_the_sidebar_goes_to_the_stack_page_too():
    app, model = open_app(), bsviz.preset_stack("mistral-7b-v0.1", 512)
    app.session_state.uploader_open = True
    upload(app.run(), "upload_0", model.to_json().encode())
    assert (stack_of(app), app.session_state.history.current) == (model, model.layers[0][0])


def test_a_stack_of_token_rules_takes_larger_blocks_for_a_million_tokens():
    stack, note = resized(bsviz.preset_stack("shifted-windows-stack"), 2**20)
    assert stack == bsviz.preset_stack("shifted-windows-stack", 2**20, 128)
    assert "The blocks became larger" in note


def test_a_pattern_named_after_a_model_does_not_put_that_name_over_example_sizes():
    app = open_app("stack", query={"stack": links.encode(bsviz.preset_stack("gemma-3", 512))})
    shown = [
        page_text(app),
        *control(app, "stack_preset").options[-5:],
        *(str(t.value) for t in app.table),
    ]
    assert "Gemma" not in " ".join(shown)
