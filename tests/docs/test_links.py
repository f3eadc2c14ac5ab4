import re


def test_every_link_leads_to_a_file_and_a_heading(pytestconfig):
    root = pytestconfig.rootpath
    links = [
        (page, *link.partition("#")[::2])
        for page in [root / "README.md", *root.glob("docs/*.md")]
        for link in re.findall(r"\]\((?!https?:)([^)]+)\)", page.read_text())
    ]
    assert len(links) > 50
    for page, path, anchor in links:
        target = page.parent / path if path else page
        assert target.exists(), f"{page.name} links to {path}"
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            anchors = [re.sub(r"[^\w\- ]", "", h.lower()).replace(" ", "-") for h in headings]
            assert anchor in anchors, f"{page.name} links to {path}#{anchor}"
