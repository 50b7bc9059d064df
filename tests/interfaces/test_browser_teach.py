"""The panel of notebook 12, in a browser."""

import numpy as np
import pytest
from browser import execute, run_all, write
from helpers import picture, write_folder
from PIL import Image

PANEL = 'model = fl.Classifier("leaves/ce")\nfl.widgets.Teach(model, path="{}.fscil")'


class Teaching:
    def __init__(self, page, lab, expect, folder, name):
        self.page, self.expect, self.folder = page, expect, folder
        write(lab[1], f"{name}.ipynb", PANEL.format(name))
        run_all(page, lab[0], f"{name}.ipynb")

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    def sees(self, words):
        self.expect(self.page.get_by_text(words).first).to_be_visible()

    def pick(self, files, button="Add its photos"):
        with self.page.expect_file_chooser() as chooser:
            self.page.get_by_role("button", name=button).click()
        chooser.value.set_files(files)

    def files(self, label, indices):
        for index in indices:
            picture(label, index).save(self.folder / f"{label} {index}.png")
        return [self.folder / f"{label} {index}.png" for index in indices]

    def type(self, placeholder, words):
        self.page.get_by_placeholder(placeholder, exact=True).fill(str(words))


@pytest.fixture
def start(page, lab, expect, tmp_path):
    return lambda name: Teaching(page, lab, expect, tmp_path, name)


def test_uploads_large_repeated_and_broken(start, page, lab, tmp_path):
    panel, large = start("uploads"), [tmp_path / f"large {number}.jpg" for number in range(6)]
    grain = Image.fromarray(
        np.random.default_rng(0).integers(256, size=(3000, 4000, 3), dtype="u1")
    )
    for number, path in enumerate(large):
        Image.blend(picture(0, number, grain.size), grain, 0.6).save(path, quality=95)
    assert sum(path.stat().st_size for path in large) > 50e6
    panel.pick(large)
    panel.sees("6 photo(s) to learn")
    panel.type("its name", "<b>$x$</b>")
    panel.button("Learn").dblclick()
    execute(page, "assert model.classes == {'<b>$x$</b>': 6}")
    panel.sees("Learnt 6 photo(s)")

    (tmp_path / "broken.jpg").write_text("no image")
    panel.pick([*panel.files(1, range(3)), tmp_path / "broken.jpg"])
    panel.sees("Left out, as it cannot be read: broken.jpg")
    panel.pick(panel.files(1, range(3, 5)))
    panel.sees("5 photo(s) to learn")
    panel.type("its name", "叶子")
    panel.button("Learn").click()
    panel.sees("叶子 (5)")
    panel.sees("<b>$x$</b> (6)")

    page.get_by_label("file", exact=True).fill("")
    panel.button("Save").click()
    panel.sees("Give a file's name")
    assert not [*lab[1].parent.glob(".*.lock"), *lab[1].glob(".*.lock")]


def test_managing_correcting_and_coming_back(start, page, expect, tmp_path):
    panel, photos = start("managing"), write_folder(tmp_path / "photos", ["a", "b", "c"], 12)
    panel.type("its name", "all")
    panel.type("one class, or many", photos)
    panel.button("Learn").click()
    panel.sees("That folder holds 3 classes")
    panel.type("its name", "")
    panel.button("Learn").click()
    panel.sees("3 classes, 36 photos")

    truth = page.get_by_label("it is really")
    panel.pick(panel.files(0, [50]) + panel.files(1, [50]), "Add photos to try")
    expect(page.locator("img.widget-image")).to_be_visible()
    execute(page, "model.rename('b', 'renamed')")
    panel.sees("renamed (12)")
    page.get_by_label("photo", exact=True).select_option(index=1)
    expect(truth).to_have_value("renamed")

    truth.select_option(label="c")
    for _ in range(2):
        panel.button("Correct").click()
        panel.sees("It still looks more like renamed")
        execute(page, "assert model.classes == {'a': 12, 'renamed': 12, 'c': 13}")
        expect(truth).to_have_value("c")

    for button, outcome in (("Remove", "a (11)"), ("Forget", "2 classes"), ("Undo", "a (11)")):
        panel.button(button).click()
        panel.sees(outcome)
    panel.type("to try or to score", photos)
    panel.button("Score").click()
    panel.sees("Accuracy:")
    panel.button("Save").click()
    panel.sees("Saved ")

    panel = start("managing")  # the next day
    panel.sees("3 classes, 36 photos")
    expect(page.locator(".widget-html", has_text="renamed (12)").locator("img")).to_have_count(15)
    panel.type("its new name", "rose")
    panel.button("Rename").click()
    panel.sees("rose (11)")
    panel.button("Save").click()
    panel.sees("Saved ")
