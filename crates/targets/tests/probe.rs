//! The probe, on this machine and on the emulated boards, and the verdicts on what it finds.
#![cfg(target_os = "linux")]

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use jdeploy_targets::{Check, Library, LibraryFile, PROBE, Status, System};
use report::error;
use testkit::board::Board;

fn output(board: &Board) -> String {
    let output = board.ssh(PROBE);
    assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

fn probe(board: &Board) -> System {
    System::parse(&output(board))
}

fn check(system: &System, id: &str) -> Check {
    system.checks(Some(1_800_000_000)).into_iter().find(|check| check.id == id).unwrap()
}

#[test]
fn this_machine_is_read_and_left_as_it_was() {
    let home = tempfile::Builder::new().prefix("a b'é").tempdir().unwrap();
    let mut shell = Command::new("sh");
    shell.args(["-euc", PROBE]).env("HOME", home.path()).env_remove("JRUN_HOME").current_dir(home.path());
    let system = System::parse(&testkit::run(&mut shell));
    assert_eq!((&*system.os, &*system.arch), ("Linux", std::env::consts::ARCH));
    assert_eq!(system.home, home.path().to_str().unwrap());
    assert!(system.memory_available > Some(0) && system.disk_free > Some(0) && system.glibc.is_some());
    assert_eq!(check(&system, "l4t").status == Status::Skip, !system.is_jetson());
    assert_eq!(fs::read_dir(home.path()).unwrap().count(), 0);
}

#[test]
fn every_profile_is_recognised() {
    let profiles = [
        ("jetpack-4.3", "Nano", "7.6.3", "6.0.1"),
        ("jetpack-4.4", "", "8.0.0", "7.1.3"),
        ("jetpack-4.6.1", "Nano", "8.2.1", "8.2.1"),
        ("jetpack-5.1", "", "8.6.0", "8.5.2"),
        ("jetpack-6.0", "", "8.9.4", "8.6.2"),
        ("jetpack-6.2", "Orin Nano", "9.3.0", "10.3.0"),
        ("jetpack-7.0", "AGX Thor", "9.12.0", "10.13.3"),
    ];
    for (profile, name, cudnn, tensorrt) in profiles {
        let Some(board) = Board::start(profile) else { return };
        let system = probe(&board);
        assert_eq!(system.jetpack().as_deref(), profile.strip_prefix("jetpack-"));
        assert!(
            check(&system, "board").detail.contains(&format!("{name}, compute capability")),
            "{system:?}"
        );
        assert_eq!((&*system.arch, &*system.user, system.temperature_c), ("aarch64", "jetson", Some(41.5)));
        assert!(
            system.power_mode.is_some() && system.gpu_clock_hz.is_some() && system.cuda_toolkit.is_some()
        );
        for (library, version) in
            [(Library::Cudnn, cudnn), (Library::Tensorrt, tensorrt), (Library::Parser, tensorrt)]
        {
            let versions: Vec<String> = system.claims(library).into_iter().map(|claim| claim.1).collect();
            assert_eq!(versions, [version; 4], "{profile}: {:?}", system.claims(library));
        }
        assert!(system.checks(None).iter().all(|check| check.status != Status::Fail), "{system:?}");
    }
}

#[test]
fn planted_faults_get_their_own_verdicts() {
    let Some(board) = Board::start("jetpack-6.2") else { return };
    let root = board.root();
    fs::write(root.join("var/lib/nvpmodel/status"), "pmode:0000 fmode:quiet").unwrap();
    fs::write(root.join("sys/class/thermal/thermal_zone1/temp"), "96000\n").unwrap();
    fs::write(root.join("etc/nv_tegra_release"), "# R36 (release), REVISION: 9.9, GCID: 1\n").unwrap();
    fs::write(board.home().join(".profile"), "printf '\\033[1mwelcome'").unwrap();
    fs::set_permissions(root.join("dev/dri/renderD128"), fs::Permissions::from_mode(0o000)).unwrap();
    let mut system = probe(&board);
    assert!(check(&system, "power").fix.unwrap().contains("sudo nvpmodel -m 2"));
    assert_eq!(check(&system, "temperature").status, Status::Warn);
    assert_eq!((system.jetpack(), check(&system, "l4t").status), (None, Status::Pass));
    assert_eq!(
        system.access_problem().unwrap().0,
        "`jetson` cannot open /dev/dri/renderD128 (group `video`)"
    );
    system.groups = vec!["jetson".into()];
    for id in ["device-nodes", "groups"] {
        assert_eq!(
            check(&system, id).fix.unwrap(),
            "run `sudo usermod -aG video jetson`, then log in again; a service gets the group only after a reboot"
        );
    }

    fs::remove_file(root.join("etc/nv_tegra_release")).unwrap();
    for node in ["dri/renderD128", "nvhost-ctrl-gpu", "nvgpu/igpu0/ctrl"] {
        fs::remove_file(root.join("dev").join(node)).unwrap();
    }
    let whole = output(&board);
    let system = System::parse(&whole);
    assert_eq!(system.jetpack().unwrap(), "6.2");
    assert!(system.access_problem().unwrap().0.starts_with("/dev/nvhost-ctrl-gpu is missing"));
    for end in (0..whole.len()).step_by(7).filter(|&end| whole.is_char_boundary(end)) {
        assert_eq!(System::parse(&whole[..end]).checks(Some(0)).len(), 13);
    }
}

#[test]
fn a_fix_names_the_package_at_fault() {
    let absent = |name: &str| error!(Unavailable, "{name} is not installed");
    let broken = |reason: &str| error!(Failed, "{reason}");
    let cases = [
        ("32.7.1", Library::Cudnn, absent("cuDNN"), "install libcudnn8`"),
        (
            "32.7.1",
            Library::Cudnn,
            broken("its part libcudnn_cnn_infer.so.8 is missing"),
            "--reinstall libcudnn8 ",
        ),
        (
            "32.7.1",
            Library::Cudnn,
            broken("libcudnn_ops_infer.so.8 needs libcublas.so.10, which is missing"),
            " libcublas10 ",
        ),
        ("35.4.1", Library::Nvrtc, absent("NVRTC"), "install cuda-nvrtc-11-4`"),
        (
            "36.4.3",
            Library::Tensorrt,
            broken("libnvinfer.so.10 needs libnvdla_compiler.so"),
            "nvidia-l4t-dla-compiler",
        ),
        ("32.7.1", Library::Tensorrt, absent("TensorRT"), " libnvinfer-plugin8 "),
        (
            "35.4.1",
            Library::Parser,
            broken("libnvonnxparser.so.8 needs libnvinfer_plugin.so.8, which is missing"),
            "--reinstall libnvinfer-plugin8 &&",
        ),
        (
            "39.2.1",
            Library::Parser,
            broken("its part libnvonnxparser.so.11 is missing"),
            " libnvonnxparsers11 ",
        ),
        ("36.9.9", Library::Cudnn, absent("cuDNN"), "install libcudnn9-cuda-12`"),
        ("40.1.0", Library::Tensorrt, absent("TensorRT"), "install nvidia-jetpack`"),
    ];
    for (l4t, library, error, expected) in cases {
        let fix = System { l4t: Some(l4t.into()), ..System::default() }.fix_for(library, &error);
        assert!(fix.contains(expected), "{error}: {fix}");
    }
    let mut container = System { l4t: Some("32.7.1".into()), ..System::default() };
    let placeholder = broken("libcudnn.so.8 is an empty placeholder");
    assert!(!container.fix_for(Library::Cudnn, &placeholder).contains("--runtime nvidia"));
    container.libraries.push(LibraryFile { path: "/usr/lib/libcudnn.so.8".into(), empty: true });
    assert!(container.fix_for(Library::Cudnn, &placeholder).contains("--runtime nvidia"));
    assert!(!System::default().fix_for(Library::Cudnn, &absent("cuDNN")).contains("apt"));
}

#[test]
fn a_starved_board_is_warned_and_a_full_disk_fails() {
    let system = System::parse(
        "@@ release\n# R32 (release), REVISION: 7.1\n@@ clock\n86400\n\
         @@ meminfo\nMemTotal: 2027000 kB\nMemAvailable: 307200 kB\n\
         @@ swaps\nFilename Type Size Used Priority\n/dev/zram0 partition 1048576 0 5\n\
         @@ disk\nFilesystem 1024-blocks Used Available Capacity Mounted on\nmy disk 900000 899000 1000 99% /a b\n\
         @@ packages\nPackage: libcudnn7\nStatus: deinstall ok config-files\nVersion: 7.6.3.28-1\n",
    );
    let statuses = ["memory", "swap", "clock", "disk"].map(|id| check(&system, id).status);
    assert_eq!(statuses, [Status::Warn, Status::Warn, Status::Warn, Status::Fail]);
    assert_eq!(system.claims(Library::Cudnn), [("JetPack 4.6.1".to_owned(), "8.2.1".to_owned())]);
}

#[test]
fn only_an_nvidia_gpu_counts_as_one() {
    let gpu = |output| System::parse(output).has_nvidia_gpu();
    assert!(
        gpu("@@ pci\n0x030200\n") && gpu("@@ nodes\ncrw-rw-rw- 1 root root 195, 255 Jan 1 /dev/nvidiactl\n")
    );
    assert!(!gpu(
        "@@ pci\n0x060400\n@@ nodes\ncrw-rw---- 1 root render 226, 128 Jan 1 /dev/dri/renderD128\n"
    ));
}

#[test]
fn the_managers_groups_are_read_from_its_process() {
    let scope = "/sys/fs/cgroup/user.slice/user-0.slice/user@0.service/init.scope";
    let manager =
        format!("mount -t tmpfs none /sys/fs/cgroup && mkdir -p {scope} && echo $$ >{scope}/cgroup.procs");
    let output =
        Command::new("unshare").args(["-Urm", "sh", "-c", &format!("{manager} || exit 9\n{PROBE}")]).output();
    let Some(output) = output.ok().filter(|output| output.status.success()) else {
        return testkit::skip("user namespaces").unwrap_or_default();
    };
    let output = String::from_utf8(output.stdout).unwrap();
    assert!(output.contains("@@ manager\n\nGid:\t0\t"), "{output}");
}

#[test]
fn a_manager_without_the_gpus_group_and_missing_plugins_are_named() {
    let Some(board) = Board::start("jetpack-6.2") else { return };
    let facts = output(&board);
    let with = |section: &str, lines: &str| {
        let heading = format!("@@ {section}\n");
        System::parse(&facts.replace(&heading, &format!("{heading}{lines}\n")))
    };
    let video = facts.split("(video)").next().unwrap().rsplit([',', '=']).next().unwrap();
    assert_eq!(check(&with("manager", &format!("Groups:\t27 {video}")), "groups").status, Status::Pass);
    let stale = check(&with("manager", "Groups:\t27"), "groups");
    assert!(stale.status == Status::Warn && stale.fix.unwrap().contains("reboot"));

    let nvidia = "libgstnvvidconv.so\nlibgstnvvideo4linux2.so\nlibgstnvarguscamerasrc.so";
    let lacking = check(&with("plugins", nvidia), "video");
    assert!(lacking.detail.contains("lacks h264parse,"), "{lacking:?}");
    assert_eq!(lacking.fix.unwrap(), "for video, run `sudo apt-get install gstreamer1.0-plugins-bad`");
    let whole = with("plugins", &format!("{nvidia}\nlibgstvideoparsersbad.so"));
    assert_eq!(check(&whole, "video").status, Status::Pass);
}
