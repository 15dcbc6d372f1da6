//! Where the guard splits a file of SQL. It needs a JDK, and no Spark.

use std::process::Command;

const SHOW: &str = r#"package dev.tidepool.guard;
public class Show {
    public static void main(String[] scripts) {
        for (String script : scripts) {
            try {
                SqlScript.split(script).forEach(it -> System.out.print(it.line + "<" + it.text + ">"));
            } catch (IllegalArgumentException error) {
                System.out.print(error.getMessage());
            }
            System.out.print('\0');
        }
    }
}"#;

#[test]
#[ignore = "needs a JDK"]
fn a_statement_ends_only_at_a_semicolon_of_its_own() {
    let whole = |script: &'static str| (format!("{script}; b"), format!("1<{script}>1<b>"));
    let pair = |script: &str, expected: &str| (script.to_owned(), expected.to_owned());
    let table = [
        pair("a;;\n\n -- c;\n b\n c", "1<a>4<b\n c>"),
        pair("SET a=1 /* first */ -- second\n; -- only this", "1<SET a=1>"),
        whole(r#"SELECT ';', ";", `;`, 'it''s;', 'a\';', r'\', $$;$$"#),
        whole("SELECT /*+ BROADCAST(a) */ /* a /* ; */ ; */ 1"),
        whole("BEGIN SELECT 1 AS end, begin FROM t; SELECT CASE WHEN a THEN b END; END"),
        whole(
            "l: BEGIN IF a THEN BEGIN b; END; END IF; CASE WHEN a THEN b; END CASE; WHILE a DO b; END WHILE; END l",
        ),
        whole("BEGIN DECLARE EXIT HANDLER FOR DIVIDE_BY_ZERO BEGIN a; END; c; END"),
        pair("a;\nSELECT 'b; c", "the quote that begins in line 2 has no end"),
        pair("a; /* b; c", "the comment that begins in line 1 has no end"),
    ];
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("Show.java"), SHOW).unwrap();
    let class_path = concat!("--class-path=.:", env!("CARGO_MANIFEST_DIR"), "/guard/guard.jar");
    assert!(
        Command::new("javac")
            .args([class_path, "-d", ".", "Show.java"])
            .current_dir(&folder)
            .status()
            .unwrap()
            .success()
    );
    let mut show = Command::new("java");
    show.args([class_path, "dev.tidepool.guard.Show"]).args(table.iter().map(|(script, _)| script));
    let shown = String::from_utf8(show.current_dir(&folder).output().unwrap().stdout).unwrap();
    assert_eq!(
        Vec::from_iter(shown.split_terminator('\0')),
        Vec::from_iter(table.iter().map(|(_, expected)| expected))
    );
}
