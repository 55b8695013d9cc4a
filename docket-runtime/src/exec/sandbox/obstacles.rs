//! Why a system refuses the namespaces that the full sandbox needs, and how its owner can allow them.

use std::path::Path;

use crate::base::settings::SandboxSettings;

/// Each likely cause with its fix, for a system on which [`Support::namespaces`](super::Support) is false.
pub fn namespace_obstacles(settings: &SandboxSettings) -> Vec<String> {
    if !cfg!(target_os = "linux") {
        return vec![
            "the sandbox needs Linux; run docket in a Linux machine or container to have one".into(),
        ];
    }
    if !settings.namespaces {
        return vec!["namespaces are turned off; remove `namespaces = false` from config.toml".into()];
    }
    if super::lacks_supervisor(settings) {
        return vec![
            "the sandbox cannot supervise a command's system calls. That needs Linux 5.19, and that nothing else supervises \
             docket, as WSL's mirrored networking and some containers do. Until then, code from the workspace needs approval; \
             to run it unasked with Landlock alone, set `namespaces = false` under [sandbox] in config.toml"
                .into(),
        ];
    }
    obstacles_under(Path::new("/"), &std::env::current_exe().unwrap_or_else(|_| "docket".into()))
}

fn obstacles_under(root: &Path, program: &Path) -> Vec<String> {
    let read = |path: &str| std::fs::read_to_string(root.join(path)).unwrap_or_default().trim().to_owned();
    let mut found = Vec::new();
    let is_filtered =
        read("proc/self/status").lines().any(|line| line.split_whitespace().eq(["Seccomp:", "2"]));
    let profile = read("proc/self/attr/current");
    let in_container =
        [".dockerenv", "run/.containerenv", "run/systemd/container", "run/secrets/kubernetes.io"]
            .iter()
            .any(|mark| root.join(mark).exists());
    if in_container {
        found.push(
            "this is a container, whose default seccomp and AppArmor profiles forbid user namespaces and mounts. \
             Start it with `--security-opt seccomp=unconfined --security-opt apparmor=unconfined`; in Kubernetes, \
             set `seccompProfile` and `appArmorProfile` to the type `Unconfined`"
                .into(),
        );
    } else if is_filtered {
        found.push(
            "a seccomp filter on this process may forbid user namespaces. Run docket outside the sandbox that \
             it is in; in a systemd unit, remove `RestrictNamespaces` and allow `@mount` in `SystemCallFilter`"
                .into(),
        );
    }
    if read("proc/sys/kernel/apparmor_restrict_unprivileged_userns") == "1" {
        found.push(format!(
            "AppArmor forbids user namespaces to programs without a profile \
             (kernel.apparmor_restrict_unprivileged_userns is 1). Save `abi <abi/4.0>, profile docket {program:?} \
             flags=(unconfined) {{ userns, }}` as /etc/apparmor.d/docket, and run \
             `sudo apparmor_parser -r /etc/apparmor.d/docket`"
        ));
    } else if profile.ends_with("(enforce)") && !in_container {
        found.push(format!(
            "the AppArmor profile {profile} confines docket; add `userns,` and `mount,` to it"
        ));
    }
    for (setting, value) in [("kernel.unprivileged_userns_clone", 1), ("user.max_user_namespaces", 15000)] {
        if read(&format!("proc/sys/{}", setting.replace('.', "/"))) == "0" {
            found.push(format!(
                "user namespaces are turned off ({setting} is 0). Run `sudo sysctl -w {setting}={value}`, and \
                 keep the setting in /etc/sysctl.d"
            ));
        }
    }
    let release = read("proc/sys/kernel/osrelease");
    let version: Vec<u32> = release.split('.').take(2).filter_map(|number| number.parse().ok()).collect();
    if version.len() == 2 && version[..] < [5, 19][..] {
        found.push(format!("the sandbox needs Linux 5.19, and this is {release}; upgrade the kernel"));
    }
    if found.is_empty() {
        found.push(
            "this system refuses user namespaces or mounts in them, as a chroot or SELinux can. Run \
             `unshare --user --map-root-user --mount --net true` to see its error"
                .into(),
        );
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_cause_is_named_with_its_fix() {
        for (file, content, fix) in [
            (".dockerenv", "", "--security-opt seccomp=unconfined"),
            ("proc/self/status", "Name:\tdocket\nSeccomp:\t2\n", "RestrictNamespaces"),
            (
                "proc/sys/kernel/apparmor_restrict_unprivileged_userns",
                "1\n",
                r#"profile docket "/opt/docket" flags"#,
            ),
            ("proc/self/attr/current", "snap.code (enforce)\n", "profile snap.code"),
            ("proc/sys/kernel/unprivileged_userns_clone", "0\n", "kernel.unprivileged_userns_clone=1"),
            ("proc/sys/user/max_user_namespaces", "0\n", "user.max_user_namespaces=15000"),
            ("proc/sys/kernel/osrelease", "5.4.0-42-generic\n", "upgrade the kernel"),
            ("proc/sys/kernel/osrelease", "6.8.0\n", "unshare --user"),
        ] {
            let root = tempfile::tempdir().unwrap();
            let path = root.path().join(file);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, content).unwrap();
            let found = obstacles_under(root.path(), Path::new("/opt/docket"));
            assert!(found.len() == 1 && found[0].contains(fix), "{file}: {found:?}");
        }
    }
}
