import threading
import time
from pathlib import Path

from app_test import checked, control, open_app, page_text, restore
from bsviz.course import library
from bsviz.ui.shell.main import page_path
from bsviz.ui.state.classroom.connection import rooms
from bsviz.ui.turns import Turns


def test_the_answer_waits_for_a_prediction_and_the_course_runs_on_into_the_next_lesson():
    app = open_app("learn")
    assert "1,024" not in page_text(app)
    assert "**Yes: 1,024.**" in page_text(app.button(key="choice_2-blocks.1").click().run())
    for _ in range(4):
        checked(app.button(key="next").click().run())
    assert "step 1 of 3" in page_text(app)
    assert "A recording" in page_text(app.button(key="back").click().run())


def test_a_challenge_checks_itself_after_each_edit():
    app = open_app("challenges")
    assert "needs **4,096 tokens, blocks of 64, bidirectional**, and yours has" in page_text(app)
    app.button(key="start").click().run()
    assert [text[:6] for text in app.table[0].value["Yours"]] == [":red[✗", ":green"]
    assert "Solved" not in page_text(control(app, "add_rule").select("global").run())
    assert "Solved" in page_text(control(app, "rule_0_window_radius").set_value(1).run())


def test_a_loaded_solution_is_not_the_learner_s_own():
    app = open_app("challenges").button(key="solve").click().run()
    assert "This is the given solution" in page_text(app)
    assert "You have solved" not in page_text(app)


def test_a_teacher_s_faulty_files_are_named_before_their_steps_are_opened(tmp_path, monkeypatch):
    step = '[[steps]]\ntitle = "T"\ntext = "x"\npattern = { preset = "diagonal", seq_len = 512 }\n'
    question = 'question = "q"\nanswer = "blocks"\nchoices = [1, 2, 3]\n'
    (tmp_path / "9-mine.toml").write_text(f'title = "Mine"\n{step}{step}{question}')
    monkeypatch.setenv("BSVIZ_LESSONS", str(tmp_path))
    for page in ("learn", "challenges"):
        assert "9-mine.toml: Step 2" in page_text(open_app(page))


def test_reruns_take_turns_but_a_stuck_one_holds_up_no_one_for_long():
    turns, stuck, log = Turns(), threading.Event(), []

    def rerun(work):
        with turns.taken():
            log.append("in")
            work()
            log.append("out")

    first = threading.Thread(target=rerun, args=(stuck.wait,))
    first.start()
    while not log:
        time.sleep(0.001)
    others = [threading.Thread(target=rerun, args=(lambda: time.sleep(0.001),)) for _ in range(3)]
    for thread in others:
        thread.start()
    for thread in others:
        thread.join(30)
    stuck.set()
    first.join()
    assert log == ["in", *["in", "out"] * 3, "out"]


def test_a_challenge_has_its_own_address():
    app = open_app()
    app.switch_page(str(page_path("challenges"))).query_params["challenge"] = "no-waste"
    assert app.run().selectbox(key="challenge").value == "no-waste"


def test_a_teacher_s_copy_of_a_challenge_can_be_chosen_beside_the_original(tmp_path, monkeypatch):
    shipped = Path(library.__file__).with_name("challenges") / "1-small-world.toml"
    (tmp_path / "mine.toml").write_text(shipped.read_text())
    monkeypatch.setenv("BSVIZ_LESSONS", str(tmp_path))
    app = open_app("challenges")
    for name in ("mine", "small-world"):
        chooser = app.selectbox(key="challenge").set_value(name).run().selectbox(key="challenge")
        assert chooser.value == name
        assert f"A small world ({name})" in chooser.options


def test_the_short_path_skips_lessons_and_shows_progress():
    app = control(open_app("learn"), "course_path").set_value("30 minutes").run()
    for step in range(1, 5):
        app.button(key=f"choice_0-blocks.{step}").click().run()
        app.button(key="next").click().run()
    assert "Windows, globals and hops** :gray[step 1" in page_text(app)
    assert app.button(key="lesson_blocks").label.endswith("✓]")
    assert app.get("progress")[0].proto.text.startswith("4 of")


def test_a_teacher_can_hide_the_solutions(monkeypatch):
    monkeypatch.setenv("BSVIZ_HIDE_SOLUTIONS", "1")
    assert "solve" not in [button.key for button in open_app("challenges").button]


def test_a_link_to_a_room_that_is_not_open_says_so():
    assert "The room has ended" in page_text(open_app(query={"room": "AAAAAA"}))


def in_room(page, **query):
    room = rooms.open("teacher", library.Place("blocks", 1))
    app = open_app()
    app.switch_page(str(page_path(page))).query_params.update(query)
    return room, restore(app.run(), {"room.code": f'"{room.code}"'})


def test_a_student_can_open_a_link_to_another_step_but_sees_no_answer_early():
    room, app = in_room("learn", lesson="hops", step="2")
    assert "What is the diameter now?" in page_text(app)
    assert "Yes: 2" not in page_text(app.button(key="choice_1-hops.2").click().run())
    room.go_to("teacher", library.Place("hops", 2))
    room.reveal("teacher")
    room.go_to("teacher", library.Place("blocks", 1))
    assert "Yes: 2" in page_text(app.run())


def test_a_pattern_from_the_teacher_solves_no_challenge():
    room, app = in_room("challenges")
    room.send("teacher", library.course().challenges["small-world"].solution)
    assert "Your teacher sent this pattern" in page_text(app.run())
    assert room.solved_counts() == {}
    room.close("teacher")
