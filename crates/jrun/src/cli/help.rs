//! The examples that each command's help starts with, and the flags that `-h` shows.

use tasks::Task;
use usage::Page;

/// The flags that `-h` shows for a task's command, of those that the task has.
const TASK_FLAGS: [&str; 14] = [
    "model",
    "overlay",
    "mask",
    "map",
    "out-dir",
    "input",
    "top",
    "threshold",
    "classes",
    "track",
    "rules",
    "truth",
    "recursive",
    "max-frames",
];

fn task_page(task: Task) -> Page {
    let command = task.command;
    let second = match command {
        "detect" => "csi://0 --track --classes person",
        "classify" => "pictures --top 1 --out-dir captions",
        "predict" => "door.mp4 --model read-plates.toml",
        "infer" => "--input x.npy --model model.onnx",
        _ => "pictures --model NAME --json",
    };
    Page::new(command, format!("jrun {command} photo.png\njrun {command} {second}"))
        .with_main_flags(&TASK_FLAGS)
}

/// The page of each command.
pub fn pages() -> Vec<Page> {
    let mut pages = vec![
        Page::new("", "jrun detect photo.png\njrun serve --source csi://0"),
        Page::new("serve", "jrun serve\njrun serve --model things --source csi://0 --track").with_main_flags(
            &[
                "model",
                "listen",
                "token-file",
                "tls",
                "source",
                "rules",
                "threshold",
                "classes",
                "track",
                "frame",
                "fps",
            ],
        ),
        Page::new("bench", "jrun bench\njrun bench --model things --all-backends").with_main_flags(&[
            "model",
            "frame",
            "input",
            "runs",
            "layers",
            "all-backends",
            "backend",
            "precision",
        ]),
        Page::new("verify", "jrun verify\njrun verify --full")
            .with_main_flags(&["model", "quick", "device", "timeout", "full", "budget", "report"]),
        Page::new("list", "jrun list"),
        Page::new("install", "jrun install things.tar"),
        Page::new("rollback", "jrun rollback\njrun rollback --name things --to 2"),
        Page::new("enroll", "jrun enroll enrolment.toml"),
        Page::new("pull", "jrun pull\njrun pull --url /media/stick/site"),
    ];
    pages.extend(Task::all().map(task_page));
    pages
}
