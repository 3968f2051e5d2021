"""The manual's links lead somewhere."""

import re
import unittest
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.S | re.M)


def anchors(page):
    return {
        re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in re.findall(r"^#+ (.*)", prose(page), re.M)
    }


class Manual(unittest.TestCase):
    def test_every_link_leads_to_a_file_and_a_heading_and_every_page_is_linked(self):
        pages, linked, broken = [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")], {ROOT / "README.md"}, []
        for page in pages:
            for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose(page)):
                linked.add(target := (page.parent / name).resolve() if name else page)
                if not target.exists() or (anchor and anchor not in anchors(target)):
                    broken.append(f"{page.name}: {name}#{anchor}")
        self.assertEqual(broken, [])
        self.assertEqual(set(pages) - linked, set())


if __name__ == "__main__":
    unittest.main()
