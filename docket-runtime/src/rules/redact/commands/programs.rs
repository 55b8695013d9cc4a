//! Which of a program's arguments are secrets. Options such as `--password` are known by name, and are not here.

/// One way in which a program takes a secret.
#[derive(Clone, Copy)]
pub(super) enum SecretArgument {
    /// `-p S`, `-pS` or `-p=S`, for each of these options.
    Option(&'static str),
    /// `-pS` only. With a space, the program asks for the password.
    Attached(&'static str),
    /// The part of an option's value after this character: `-u user:S`.
    Pair(&'static str, char),
    /// The part of any argument after this text, up to an `@` if there is one: `pass:S`, `NAME=S`, `user/S@db`.
    After(&'static str),
    /// The argument so many places after one of these words: `add_user ana S`.
    Following(&'static str, usize),
    /// The last argument, if an option holds this letter: `htpasswd -b file ana S`.
    LastWith(char),
    /// The last argument that is no option, if a name stands before it: `config set --secret db S`.
    LastOperand,
    /// What `echo` or a here-string feeds it, if it has one of these arguments or the list is empty.
    Input(&'static str),
}

/// The ways of a program, each with the subcommands that it holds for; none means all.
#[rustfmt::skip]
pub(super) fn ways_of(program: &str) -> &'static [(&'static str, SecretArgument)] {
    use SecretArgument::*;
    match program {
        "curl" => &[("", Pair("-u -U --user --proxy-user -E --cert", ':')), ("", Pair("-b", '='))],
        "http" | "https" | "xh" => &[("", Pair("-a", ':'))],
        "ab" => &[("", Pair("-A -P", ':'))],
        "lftp" => &[("", Pair("-u", ','))],
        "smbclient" | "rpcclient" | "smbget" => &[("", Pair("-U --user", '%'))],
        "etcdctl" => &[("", Pair("--user", ':'))],
        "mysql" | "mysqldump" | "mysqlimport" | "mysqlcheck" | "mysqlshow" | "mysqlpump" | "mysqlbinlog" | "mysqlsh"
        | "mysqlslap" | "mariadb" | "mariadb-dump" | "mariadb-admin" | "mariadb-check" | "mariadb-import" => &[("", Attached("-p"))],
        "mysqladmin" => &[("", Attached("-p")), ("", Following("password", 1))],
        "7z" | "7za" | "7zz" | "rar" | "unrar" => &[("", Attached("-p -hp"))],
        "mongo" | "mongosh" | "mongodump" | "mongorestore" | "mongoexport" | "mongoimport" | "mongostat" | "cqlsh"
        | "cypher-shell" | "beeline" | "sshpass" | "ncftpput" | "ncftpget" | "rabbitmqadmin" => &[("", Option("-p"))],
        "sqlcmd" | "SQLCMD" | "osql" | "bcp" | "isql" | "tsql" | "ipmitool" | "mosquitto_pub" | "mosquitto_sub" | "zip" | "unzip"
        | "zipcloak" => &[("", Option("-P"))],
        "sqlplus" | "expdp" | "impdp" | "sqlldr" | "rman" => &[("", After("/"))],
        "redis-cli" | "valkey-cli" | "keydb-cli" | "redis-benchmark" => &[("", Option("-a")), ("", Following("auth AUTH requirepass", 1))],
        "ldapsearch" | "ldapadd" | "ldapmodify" | "ldapdelete" | "ldapwhoami" => &[("", Option("-w"))],
        "ldappasswd" | "slappasswd" => &[("", Option("-w -s -a"))],
        "rabbitmqctl" => &[("", Following("add_user change_password authenticate_user", 2))],
        "docker" | "podman" | "nerdctl" | "buildah" | "skopeo" | "helm" | "oras" | "crane" | "cf" | "ibmcloud" => {
            &[("login", Option("-p")), ("login", Input("--password-stdin")), ("secret", Input("create"))]
        }
        "az" => &[("login", Option("-p")), ("login", Input("--password-stdin")), ("secret --secret", Option("--value")), ("secret", Pair("--secrets", '='))],
        "oc" => &[("login", Option("-p")), ("login", Input("--password-stdin")), ("secret", Pair("--from-literal", '='))],
        "doppler" | "infisical" => &[("secrets", After("=")), ("secrets", Following("set", 2))],
        "akeyless" | "conjur" => &[("create-secret update-secret-val variable", Option("--value -v"))],
        "databricks" => &[("secrets", Option("--string-value"))],
        "oci" => &[("secret", Option("--secret-content-content"))],
        "bws" => &[("secret", Following("create", 2)), ("secret", Option("--value"))],
        "chamber" => &[("", Following("write", 3))],
        "credstash" => &[("", Following("put", 2))],
        "pulumi" => &[("--secret", LastOperand)],
        "pass" | "gopass" | "secret-tool" => &[("insert store", Input(""))],
        "kubectl" => &[("secret", Pair("--from-literal", '='))],
        "fly" | "flyctl" | "supabase" => &[("secrets", After("="))],
        "doctl" => &[("", Option("-t"))],
        "mc" => &[("alias", Following("set", 4))],
        "snmp-server" => &[("", Following("community", 1))],
        "twine" => &[("upload", Option("-p"))],
        "gh" | "glab" => &[("secret", Option("-b --body")), ("secret", Input("set")), ("login", Input("--with-token --stdin"))],
        "aws" => &[("secretsmanager", Option("--secret-binary")), ("SecureString", Option("--value"))],
        "wrangler" | "vercel" | "gcloud" => &[("secret secrets env", Input(""))],
        "vault" | "bao" => &[("login", Following("login", 1)), ("unseal", Following("unseal", 1)), ("put patch", After("="))],
        "cargo" => &[("login", Following("login", 1))],
        "ngrok" => &[("", Following("add-authtoken authtoken", 1))],
        "wandb" => &[("", Following("login", 1))],
        "dotnet" | "nuget" => &[("push", Option("-k")), ("user-secrets", Following("set", 2)), ("", Following("setapikey", 1))],
        "openssl" => &[("", After("pass:")), ("enc aes-256-cbc aes-128-cbc", Option("-k -K")), ("dgst", Option("-hmac"))],
        "ssh-keygen" => &[("", Option("-N -P"))],
        "gpg" => &[("", Input("--passphrase-fd"))],
        "security" => &[("add-generic-password add-internet-password", Option("-w")), ("unlock-keychain create-keychain", Option("-p")), ("import", Option("-P"))],
        "htpasswd" | "mosquitto_passwd" => &[("", LastWith('b'))],
        "useradd" | "usermod" => &[("", Option("-p"))],
        "chpasswd" | "kinit" | "cryptsetup" | "smbpasswd" => &[("", Input(""))],
        "passwd" => &[("", Input("--stdin"))],
        "sudo" => &[("", Input("-S --stdin"))],
        "wpa_passphrase" => &[("", Following("wpa_passphrase", 2))],
        "nmcli" => &[("", Following("password wifi-sec.psk", 1))],
        "net" => &[("user", Following("user", 2))],
        "snmpwalk" | "snmpget" | "snmpset" => &[("", Option("-c -A -X"))],
        "plink" | "pscp" | "putty" => &[("", Option("-pw"))],
        "xfreerdp" => &[("", Attached("/p:"))],
        "ConvertTo-SecureString" => &[("-AsPlainText", Option("-String")), ("-AsPlainText", Following("ConvertTo-SecureString -AsPlainText", 1))],
        _ => &[],
    }
}
