//! The pages, in a real browser.

use std::path::PathBuf;

use serde_json::{Value, json};

use crate::browser::Browser;
use crate::support::*;

const SELECTED: &str = "#tree [aria-selected=true]";
const FITS: &str = "document.documentElement.scrollWidth <= document.documentElement.clientWidth";

fn page(folder: &Folder, name: &str, arguments: &str) -> PathBuf {
    let html = folder
        .run(&format!("{arguments} --format html"))
        .succeeded();
    folder.write(format!("{name}.html"), html)
}

#[test]
#[ignore = "needs CRASHTRACE_TEST_BROWSER"]
fn browser_every_demo_shows_what_its_report_says_at_any_width() {
    let folder = Folder::new();
    let golden = [("golden", GOLDEN.to_vec())];
    let dumps = DEMOS.iter().chain(&golden);
    let mut browser = Browser::start();
    for (name, bytes) in dumps {
        folder.write("it.ctdump", bytes);
        let report = folder.json("report it.ctdump");
        browser.open(&page(&folder, name, "report it.ctdump"));
        let shown = browser.ask(
            "{
                summary: $('main > :first-child h1').textContent,
                line: Number($('#source .marked')?.dataset.line),
                text: $('#source .marked')?.textContent.trim(),
                map: $$('#memory .fault-dot').length,
                graph: $$('#waits svg .signal').length,
                cycle: $$('.edge.cycle').length,
                rows: $$('#tree .row').length,
                fits: innerHeight > $('h1').getBoundingClientRect().bottom,
            }",
        );
        assert_eq!(shown["summary"], report["verdict"]["summary"], "{name}");
        if let Some(text) = report["location"]["text"].as_str() {
            assert_eq!(
                (&shown["line"], &shown["text"]),
                (&report["location"]["line"], &json!(text.trim())),
                "{name}"
            );
        }
        let has = |value: &Value| value.as_array().is_some_and(|it| !it.is_empty());
        assert!(
            shown["map"] == 1 || report["fault"]["address"].is_null(),
            "{name}"
        );
        assert_eq!(shown["graph"] != 0, has(&report["waits"]), "{name}");
        assert_eq!(shown["rows"] != 0, has(&report["marker_tree"]), "{name}");
        assert!(
            *name == "golden" || (shown["cycle"] == 4) == (*name == "queue-cycle"),
            "{name}"
        );
        assert_eq!(shown["fits"], true, "{name}");
        browser.ask("$$('details').forEach((it) => it.open = true)");
        for width in [320, 1200] {
            browser.resize(width);
            assert_eq!(browser.ask(FITS), true, "{name} at {width}");
        }
        browser.assert_quiet();
    }
}

#[test]
#[ignore = "needs CRASHTRACE_TEST_BROWSER"]
fn browser_a_tree_of_100_000_commands_works_by_keyboard_and_mouse() {
    let folder = Folder::new();
    folder.save("it.ctdump", &large_frame(1000));
    let path = page(&folder, "large", "report it.ctdump");
    let mut browser = Browser::start();
    browser.open(&path);
    let assert_at = |browser: &mut Browser, words: &str| {
        let text = browser.text(SELECTED);
        assert!(text.contains(words), "{text} is not {words}");
        let is_in_view = format!(
            "[$('{SELECTED}'), $('#tree')].map((it) => it.getBoundingClientRect())
                .reduce((row, tree) => row.top >= tree.top && row.bottom <= tree.bottom)"
        );
        assert_eq!(browser.ask(&is_in_view), true, "{words}");
        assert_eq!(browser.ask("$$('.row').length < 50"), true);
    };
    assert_at(&mut browser, "mesh 500.77suspect 1");

    browser.press("/ Tab Tab Tab Tab");
    for (keys, words) in [
        ("ArrowUp", "✓vkCmdDrawtag: mesh 500.76"),
        ("ArrowLeft", "pass 500"),
        ("ArrowLeft ArrowDown", "○pass 501"),
        ("ArrowRight ArrowRight", "mesh 501.0"),
        ("End", "pass 999"),
        ("Enter End", "mesh 999.99"),
        ("Home", "queue 0.0100,000 commands"),
    ] {
        browser.press(keys);
        assert_at(&mut browser, words);
    }

    browser.press("/");
    browser.type_text("MESH 12.3");
    assert_eq!(browser.text("#matches"), "11 matches");
    assert_eq!(browser.ask("$$('.row').length"), 4 + 11);
    browser.press("Enter");
    assert_at(&mut browser, "mesh 12.30");
    browser.type_text(" and more");
    assert_eq!(
        browser.ask("[$('#matches').textContent, $$('.row').length]"),
        json!(["0 matches", 0])
    );
    browser.press("Escape");
    assert_at(&mut browser, "mesh 12.30");

    browser.click("#unfold");
    browser.ask("$('#tree').scrollTop = 1e9");
    assert!(browser.text(".row:last-child").contains("mesh 999.99"));
    browser.click("#fold");
    assert_eq!(browser.ask("$$('.row').length"), 1);
    browser.click(".row");
    assert_eq!(browser.ask("$$('.row').length"), 2);
    browser.click("#next-suspect");
    assert_at(&mut browser, "mesh 500.77");
    browser.assert_quiet();
}

#[test]
#[ignore = "needs CRASHTRACE_TEST_BROWSER"]
fn browser_text_stays_text_and_the_theme_follows_the_system_and_the_button() {
    let folder = Folder::new();
    folder.save("dumps/<img id=planted>\u{202e}.ctdump", &hostile());
    folder.save("it.ctdump", &hostile());
    let mut browser = Browser::start();
    for (name, arguments) in [("triage", "triage dumps"), ("report", "report it.ctdump")] {
        browser.open(&page(&folder, name, arguments));
        let planted = "[$$('#planted, img').length, $$('script').length, typeof planted]";
        assert_eq!(browser.ask(planted), json!([0, 2, "undefined"]));
        let text = browser.text("main") + &browser.text("title");
        assert!(
            is_inert(&text) && text.contains(r"onerror=planted=1>\u{1b}[2J"),
            "{text}"
        );
        browser.assert_quiet();
    }
    assert!(
        browser
            .text(".marked")
            .contains(r"<img id=planted src=x>\u{202e}")
    );
    assert!(browser.text("#tree").contains("</script>"));

    let is_dark = "Number(getComputedStyle(document.body).backgroundColor.match(/\\d+/)) < 128";
    for (scheme, expected) in [("light", false), ("dark", true)] {
        browser.prefer(scheme);
        assert_eq!(browser.ask(is_dark), expected);
    }
    browser.click("#theme");
    assert_eq!(browser.ask(is_dark), false);

    // Were text ever to become markup, the page's policy would still not let it load or run.
    folder.write("other.js", "planted = 1");
    let html = std::fs::read_to_string(folder.path("report.html")).unwrap();
    let scripts = "<script>planted = 1</script><script src=other.js></script></main>";
    browser.open(&folder.write("changed.html", html.replace("</main>", scripts)));
    assert_eq!(
        browser.ask("[$$('script').length, typeof planted]"),
        json!([4, "undefined"])
    );

    browser.call(
        "Emulation.setScriptExecutionDisabled",
        json!({"value": true}),
    );
    browser.open(&folder.path("report.html"));
    let visible = browser.call(
        "Runtime.evaluate",
        json!({"expression": "document.body.innerText"}),
    );
    assert!(
        visible["result"]["value"]
            .as_str()
            .unwrap()
            .contains("[>] vkCmdDispatch")
    );
}

#[test]
#[ignore = "needs CRASHTRACE_TEST_BROWSER"]
fn browser_a_triage_is_searched_by_any_word() {
    let folder = Folder::new();
    crate::triage::fill(&folder);
    let mut browser = Browser::start();
    browser.open(&page(&folder, "triage", "triage dumps"));
    let counts = "$$('.group:not([hidden]) .share strong').map((it) => it.textContent)";
    assert_eq!(browser.ask(counts), json!(["6", "2"]));
    assert!(browser.text("#unreadable").contains("not a ZIP"));
    browser.press("/");
    browser.type_text("Sparks green");
    assert_eq!(browser.ask(counts), json!(["2"]));
    browser.resize(320);
    assert_eq!(browser.ask(FITS), true);
    browser.assert_quiet();
}

#[test]
#[ignore = "needs CRASHTRACE_TEST_BROWSER"]
fn browser_a_guards_findings_and_a_profile_are_shown() {
    let folder = Folder::new();
    folder.save("it.ctdump", &guarded("smoke"));
    let mut browser = Browser::start();
    browser.open(&page(&folder, "guarded", "report it.ctdump"));
    for (selector, words) in [
        ("#verdict", "invocation (77, 0, 0)"),
        ("#source .marked", STORE),
        ("#source", "index77"),
        ("#source", "mainparticles.comp:24"),
        (
            "#findings",
            "set 0 binding 1 element 2, which was never written",
        ),
        ("#memory", "1,168 bytes past its end"),
        ("#suspects", "31.250 ms2.500 ms1.250 ms"),
        ("#suspects", "Register Count48"),
    ] {
        let text = browser.text(selector);
        assert!(text.contains(words), "no {words} in {text}");
    }
    // The buffer was freed only after the access.
    assert_eq!(browser.ask("$$('#memory .freed').length"), 0);
    browser.assert_quiet();
}
