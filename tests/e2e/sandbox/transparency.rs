//! Ordinary work gives in the sandbox what it gives outside.

use docket_tests::{Ran, is_installed};

use super::Project;

/// Each runs in an empty folder, with `$T` a new temporary one.
const LINES: &[&str] = &[
    "umask 027; mkdir d; touch f; mkfifo p; stat -c '%a %n' d f p",
    "mkdir -p a/b; ln -s a/b l; echo x > l/../f; cat a/f; ls l/; readlink l; rmdir l/ a/b/. a/..; rm l; rmdir a",
    "touch f; cat f/; mkdir f; rmdir f; ln -s loop loop; cat loop; cat missing/../f; rm .; mv f missing/f",
    "ln -s target dangling; echo x > dangling; cat target; set -C; echo y > dangling",
    "echo a | cat /dev/stdin; cat <(echo b); echo c > /dev/stderr; echo d | tee >(cat) | cat",
    "mkfifo p; echo through > p & cat p; wait",
    "echo one > f; exec 3< f; rm f; cat /dev/fd/3; cat /proc/self/comm",
    "echo x > $T/f; mv $T/f .; ln f $T/g; stat -c %h f; python3 -c 'import os, sys; os.rename(\"f\", sys.argv[1])' $T/h",
    "printf '#!/bin/sh\\necho ran' > s; chmod +x s; ./s; cp /bin/true t; ./t; truncate -s 3 s; wc -c s",
    "mkdir d; echo x > d/f; chmod 640 d/f; cp -a d e; tar cf t.tar e; rm -r e; tar xf t.tar; stat -c %a e/f; sed -i s/x/y/ e/f; cat e/f",
    "mkdir d; cd d; mv ../d ../e; echo x > f; ls ../e; rm -r ../e; touch g",
    "echo $'odd\\nname\\xff' > $'odd\\nname\\xff\\x01'; ls -b",
    "echo KEY=mine > .env; echo k > test.key; cat .env test.key; mv .env .env.old; rm .env.old test.key",
    "mkdir -p node_modules/p/.vscode; echo {} > node_modules/p/.vscode/settings.json; mv node_modules/p node_modules/q; rm -r node_modules",
    "echo x > ~/.node-spawn-wrap-1; cat ~/.node-spawn-wrap-1; rm ~/.node-spawn-wrap-1; mkdir -p ~/.cache/pre-commit ~/.cargo/registry/a",
    "touch a b; sh -c 'for n in $(seq 200); do /bin/true & echo *; done' | uniq -c",
    "git config user.name; (kill -TERM $BASHPID); echo $?; timeout 0.1 sleep 5; echo $?",
    "python3 -c 'import multiprocessing as m; print(m.Manager().list([1]), m.Pool(2).map(abs, [-1]))'",
    "python3 -c 'import pty; pty.spawn([\"sh\", \"-c\", \"echo hi > /dev/tty\"])' < /dev/null",
    "python3 -c 'import tempfile; f = tempfile.TemporaryFile(); f.write(b\"x\"); print(f.tell())'",
    "python3 -c 'from socket import *; s = socket(AF_INET, SOCK_DGRAM); s.bind((\"localhost\", 0)); s.sendto(b\"x\", s.getsockname()); print(s.recv(1))'",
    "python3 -c 'from socket import *; s = create_server(\"own\", family=AF_UNIX); c = socket(AF_UNIX); c.connect(\"own\"); c.send(b\"x\"); print(s.accept()[0].recv(1))'",
    "python3 -c 'import os, socket, sys; p = sys.argv[1]; socket.socket(socket.AF_UNIX).bind(p); os.chmod(p, 0o600); os.unlink(p)' /tmp/${T##*/}.sock",
    "python3 -c 'from socket import *; s = socket(AF_UNIX); s.bind(\"\\0own\"); s.listen(); print(socket(AF_UNIX).connect_ex(\"\\0own\"))'",
];

#[test]
fn file_and_socket_calls_give_what_they_give_outside() {
    for project in Project::with_namespaces().filter(|_| is_installed("python3")) {
        for line in LINES {
            project.script(&format!(
                "exec 2>&1; T=$(mktemp -d); mkdir here; (cd here; {line}); echo status $?; rm -r here $T"
            ));
            let (outside, inside) = (project.outside("./build.sh"), project.exec("./build.sh"));
            assert_eq!((inside.stdout, inside.stderr), (outside.stdout, String::new()), "{line}");
        }
    }
}

#[test]
fn a_toolchain_under_the_home_and_a_tools_settings_need_no_setting() {
    for project in Project::each() {
        project.scratch.write("user/tools/acme-1/lib/words", "from the toolchain\n");
        project.scratch.write(
            "user/tools/acme-1/bin/acme",
            "#!/bin/sh\ncat ~/tools/acme-1/lib/words ~/.config/pip/pip.conf",
        );
        project.scratch.write("user/.config/pip/pip.conf", "timeout = 5\n");
        project.scratch.write("user/tools/notes", "private-material");
        project.outside("chmod +x ~/tools/*/bin/acme; ln -s acme-1 ~/tools/current");
        project.script("acme; cat ~/tools/notes; touch ~/tools/acme-1/lib/new");
        let path = format!("{}:/usr/bin:/bin", project.scratch.path("user/tools/current/bin").display());
        let ran = Ran::wait(project.docket(&["-c", "./build.sh"]).env("PATH", path).spawn().unwrap());
        assert_eq!(ran.exits(1).stdout, "from the toolchain\ntimeout = 5\n");
    }
}

#[test]
fn settings_reach_a_command_without_their_secrets() {
    for project in Project::with_namespaces() {
        project.scratch.write("user/.npmrc", "fund=false\n//npm.example.com/:_authToken=token-material\n");
        let ran = project.build("cat ~/.npmrc").exits(0);
        assert_eq!((ran.stdout.as_str(), ran.stderr.as_str()), ("fund=false\n", ""));
        project.build("cat ~/.npmrc; false").says("without their secrets").says(".npmrc");
    }
}

#[test]
fn what_only_seemed_to_work_is_named() {
    for project in Project::with_namespaces() {
        project.scratch.write("user/data/set.csv", "a");
        project.build("echo a > ~/report.txt").exits(0).says("the run's own home").says("report.txt");
        project.build("ls ~/data/set.csv 2>&1 | cat").exits(0).says("does not show").says("set.csv");
        project.build("echo a > ~/data/new.csv; true").exits(0).says("--write").says("new.csv");
        project.scratch.write("user/lib/package.json", "{}");
        project.build("cat ~/lib/package.json").says("lib/package.json\n").says("user/lib -c");
        project.build("getent hosts db.example.test; true").exits(0).says("db.example.test");
        project.build("sleep 5 &").exits(0).says("left running was ended");
        assert_eq!(project.build("cat missing; false").stderr, "cat: missing: No such file or directory\n");
    }
}

#[test]
fn a_secret_looking_file_is_the_commands_own_until_the_user_fills_it_in() {
    for project in Project::with_namespaces() {
        project.build("echo TOKEN=placeholder > .env").exits(0);
        assert_eq!(project.build("cut -d= -f2 .env").stdout, "placeholder\n");
        project.outside("echo TOKEN=live-material > .env");
        assert_eq!(project.build("cut -d= -f2 .env").stdout, "\n");
    }
}
