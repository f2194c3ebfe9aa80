use std::fs;

use base::digest;

use super::*;
use crate::{ErrorKind, Places};

fn unit(actions: Value) -> Passed {
    let actions = serde_json::from_value(actions).unwrap();
    Passed {
        unit: "order".into(),
        title: "Place an order".into(),
        actions,
        ..Passed::default()
    }
}

fn order() -> Passed {
    unit(json!([
        {"goto": "http://127.0.0.1:9/shop/42"},
        {"fill": ["#name", "Zoë"]},
        {"fill": [{"label": "How many"}, 3]},
        {"fill": ["input[type=password]", "hunter2"]},
        {"click": "#go"},
        {"expect": ["#out", "3 for Zoë, not for Zoëtrope"]},
    ]))
}

fn project() -> (tempfile::TempDir, Skills) {
    let folder = tempfile::tempdir().unwrap();
    let skills = Skills::new(&Places::for_test(folder.path()));
    (folder, skills)
}

fn actions(skills: &Skills, inputs: Value) -> Result<Vec<Value>> {
    skills
        .procedure(&skills.open("order")?)?
        .unwrap()
        .actions(inputs.as_object().unwrap())
}

#[test]
fn values_become_typed_inputs_that_stay_data() {
    let (folder, skills) = project();
    let export = Export {
        inputs: vec!["shop=42".parse().unwrap()],
        ..Export::default()
    };
    let reply = skills.export(&export, &order()).unwrap();
    assert_eq!(reply["allowed_origins"], json!(["http://127.0.0.1:9"]));
    assert_eq!(reply["consequential_steps"], json!([5]));
    let bundle =
        crate::skills::SkillBundle::from_folder(&folder.path().join(".driver/skills/order"))
            .unwrap();
    let names: Vec<&str> = bundle.paths().collect();
    assert_eq!(
        names,
        [
            "SKILL.md",
            "agents/openai.yaml",
            "capability.json",
            "marketplace-card.json",
            "process.json"
        ]
    );
    assert!(
        names.iter().all(
            |it| !String::from_utf8_lossy(&bundle.get(it).unwrap().content).contains("hunter2")
        )
    );

    let filled = actions(
        &skills,
        json!({"shop": "../a b", "name": "\"}]", "password": "x"}),
    )
    .unwrap();
    assert_eq!(
        filled[0],
        json!({"goto": "http://127.0.0.1:9/shop/..%2Fa%20b"})
    );
    assert_eq!(
        filled[5],
        json!({"expect": ["#out", "3 for \"}], not for Zoëtrope"]})
    );
    for (inputs, why) in [
        (json!({"shop": 1}), "password must be given"),
        (
            json!({"shop": 1, "password": "x", "how_many": "many"}),
            "a number",
        ),
        (json!({"shop": "..", "password": "x"}), "address"),
        (json!({"shoe": 1}), "no input \"shoe\""),
    ] {
        let error = actions(&skills, inputs).unwrap_err().message;
        assert!(error.contains(why), "{error}");
    }
}

#[test]
fn a_changed_procedure_is_refused_even_with_a_matching_binding() {
    let (folder, skills) = project();
    let old_hash =
        skills.export(&Export::default(), &order()).unwrap()["capability_sha256"].clone();
    let file = |name: &str| folder.path().join(".driver/skills/order").join(name);
    let mut capability: Value =
        serde_json::from_slice(&fs::read(file(CAPABILITY_FILE)).unwrap()).unwrap();
    let run = || actions(&skills, json!({"password": "x"})).map_err(|error| error.kind);

    fs::write(file(CAPABILITY_FILE), capability.to_string()).unwrap();
    assert!(run().is_ok(), "white space is no change");
    capability["steps"][4]["action"]["click"] = json!("#delete");
    fs::write(file(CAPABILITY_FILE), capability.to_string()).unwrap();
    assert_eq!(run(), Err(ErrorKind::SourceChanged));
    let binding = fs::read_to_string(file(BINDING_FILE)).unwrap();
    let new_hash = digest::sha256(canonical(capability));
    fs::write(
        file(BINDING_FILE),
        binding.replace(old_hash.as_str().unwrap(), &new_hash),
    )
    .unwrap();
    assert_eq!(run(), Err(ErrorKind::SourceChanged));
}

#[test]
fn an_export_never_overwrites_and_follows_no_link() {
    let (folder, skills) = project();
    let to = |output: &str| {
        skills.export(
            &Export {
                output: Some(output.into()),
                ..Export::default()
            },
            &order(),
        )
    };
    fs::create_dir_all(folder.path().join("taken/order")).unwrap();
    std::os::unix::fs::symlink("taken/order", folder.path().join("link")).unwrap();
    assert_eq!(to("taken").unwrap_err().kind, ErrorKind::Conflict);
    assert!(
        to("link/below")
            .unwrap_err()
            .message
            .contains("symbolic link")
    );
    assert_eq!(
        fs::read_dir(folder.path().join("taken/order"))
            .unwrap()
            .count(),
        0
    );
}

#[test]
fn steps_that_cannot_be_replayed_safely_are_not_exported() {
    let (_folder, skills) = project();
    let start = json!({"goto": "http://127.0.0.1:9/"});
    let check = json!({"expect": ["p", "ok"]});
    for (actions, why) in [
        (
            json!([start, check, {"click": "#go"}]),
            "no assertion follows",
        ),
        (
            json!([start, {"upload": ["#f", "../secret"]}, check]),
            "inside its working folder",
        ),
        (
            json!([{"goto": "file:///page.html"}, check]),
            "no HTTP origin",
        ),
        (
            json!([start, {"fill": ["#token", "s3"]}, {"eval": "use('s3')"}, check]),
            "would be exported",
        ),
    ] {
        let error = skills
            .export(&Export::default(), &unit(actions))
            .unwrap_err()
            .message;
        assert!(error.contains(why), "{error}");
    }
}
