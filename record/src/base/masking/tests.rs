//! Command lines, each with what is left of it. All secrets are made up.

use super::{MAX_WORDS, mask, stored};
use crate::CommandLines;

/// Splits at spaces, except inside double quotes.
fn vector(line: &str) -> Vec<&str> {
    let parts = line.split('"').enumerate();
    let words = |(position, part)| match position % 2 {
        0 => Vec::from_iter(str::split_whitespace(part)),
        _ => vec![part],
    };
    parts.flat_map(words).collect()
}

/// Each row is `GIVEN => SHOWN`, or one line that stays as it is.
#[track_caller]
fn check(table: &str) {
    let rows = Vec::from_iter(table.lines().map(str::trim).filter(|row| !row.is_empty()));
    assert!(!rows.is_empty());
    let differing = rows.iter().filter_map(|row| {
        let (given, expected) = row.split_once(" => ").unwrap_or((row, row));
        let shown = mask(&vector(given)).join(" ");
        (shown != expected.replace('"', "")).then(|| format!("{given} => {shown}"))
    });
    assert_eq!(Vec::from_iter(differing), [""; 0]);
}

#[test]
fn options_keep_their_names_and_lose_their_values() {
    check(
        r#"
        mysql -uapp -phunter2 shop => mysql -u*** -p*** ***
        mysql -phunter => mysql -p***
        mysql -p hunter2 => mysql -p ***
        mysql -p test => mysql -p ***
        mysql -up test => mysql -u*** ***
        mysql -p123456 => mysql -p***
        mysql -pabc=def => mysql -p***
        mysql -p abc=def => mysql -p ***
        mysql --password=hunter2 --batch => mysql --password=*** --batch
        mysql --password hunter2 => mysql --password ***
        mysql --password "correct horse" => mysql --password ***
        mysql "--password hunter2" => mysql --***
        mysql --password=
        unlock --pin 4821 => unlock --pin ***
        unlock -4821 => unlock -***
        app --token -Zq81xv => app --token -Z***
        app --token --Zq81xv => app --token --***
        app --token --zQ81xv => app --token --***
        app --token:hunter2 => app --***
        app -password=hunter2 -listen :80 => app -password=*** -listen ***
        app -é€ => app -***
        openssl enc -pass pass:hunter2 => openssl *** -pass ***
        mvn -Ddb.password=hunter2 => mvn -Ddb.password=***
        mvn -DaHVudGVyMg== => mvn -D***
        app --role worker --port=8080 --workers 4 --logLevel --s3-bucket -j8 -- -
        app --port=app:hunter2 => app --port=***
        "#,
    );
}

#[test]
fn operands_are_masked_unless_they_are_subcommands_at_the_head() {
    check(
        r#"
        redis-cli AUTH hunter2 => redis-cli *** ***
        redis-cli AUTH test => redis-cli *** ***
        htpasswd -b users.txt alice server => htpasswd -b users.txt *** ***
        vault login hunter2 => vault login ***
        echo hunter2 => echo ***
        docker compose up
        cargo build --release --package shop
        git -C /srv/shop fetch origin => git -C /srv/shop fetch ***
        "#,
    );
}

#[test]
fn assignments_keep_their_keys() {
    check(
        r#"
        app API_KEY=hunter2 password=hunter2 => app API_KEY=*** password=***
        docker run -e DB_PASS=hunter2 => docker run -e DB_PASS=***
        dd if=/dev/zero of=./out
        app aHVudGVyMg== => app ***
        app hunter= => app ***
        app NB2W45DFOIZA==== => app ***
        app Zq81=xv => app ***
        psql "host=db password=hunter2" => psql host=***
        app Server=db;Password=hunter2 => app ***
        "#,
    );
}

#[test]
fn urls_keep_their_hosts_at_most_and_headers_nothing() {
    check(
        r#"
        psql postgres://app:hunter2@db/shop => psql postgres://***
        psql postgres://app:81/xv@db/shop => psql postgres://***
        git clone https://hunter2@example.com/a.git => git clone https://***
        redis-cli -u redis://:hunter2@db => redis-cli -u redis://***
        curl https://example.com:8443/hook/hunter2 => curl https://example.com:8443/***
        curl https://example.com?token=hunter2 => curl https://example.com/***
        curl https://example.com/
        curl example.com/hunter2/hook.json => curl ***
        curl //example.com/hunter2/hook.json => curl ***
        curl -u app:hunter2 => curl -u ***
        curl -H "Authorization: Bearer hunter2" => curl -H ***
        curl -HX-Key:hunter2 => curl -H***
        curl -d {password:hunter2} => curl -d ***
        scp app:hunter2@db:/etc/a.conf . => scp *** .
        app --db=jdbc:mysql://db;password=hunter2 => app --db=jdbc:mysql://db/***
        app hunter2:https://example.com => app ***
        "#,
    );
}

#[test]
fn paths_stay_and_what_only_has_slashes_or_dots_does_not() {
    check(
        r#"
        app /etc/app/main.cf ./run ../lib ~/notes src/main.rs shop.yaml /pool/a.log / .
        app --config=/etc/app --out build/a.o -I/usr/include
        app PATH=/usr/bin:/bin
        app /9j/4AAQ/Zq81xv => app ***
        app --key=Zq81/K7MDENG/xv+b => app --key=***
        app /made/up/secret => app ***
        app /tmpZq81/xv => app ***
        app eyJhbGc.eyJzdWI.Zq81xv => app ***
        app made.up => app ***
        app -p Zq81.a => app -p ***
        app --password=made.go --token made.go => app --password=*** --token ***
        app --password MADE=1 DB_PASS=made.go => app --password *** DB_PASS=***
        app --key /etc/ssl/a.key --password-file=./a
        app /etc/app:hunter2 => app ***
        app /var/hook?token=hunter2 => app ***
        app "/usr/bin/login hunter2" => app ***
        app /run/keys/3f9a1c07be5d48e2a6b0c4d1/a => app /run/keys/***/a
        app src/AbstractSingletonProxyFactory.java
        "#,
    );
}

#[test]
fn a_script_a_module_or_a_main_class_stays() {
    check(
        r#"
        sh fetch.sh
        /bin/sh -ex configure hunter2 => /bin/sh -ex configure ***
        bash -euo pipefail deploy
        sh -s hunter2 => sh -s ***
        python3.12 -u -m shop.api serve --key hunter2 => python3.12 -u -m shop.api serve --key ***
        python -X dev manage hunter2 => python -X dev manage ***
        python -m pkg hunter2 => python -m pkg ***
        python -c login('hunter2') hunter2 => python -c *** ***
        python -cpass hunter2 => python -c*** ***
        python - hunter2 => python - ***
        node --max-old-space-size=512 server hunter2 => node --max-old-space-size=512 server ***
        node --eval=run() hunter2 => node --eval=*** ***
        node --trace-gc app.js
        perl -we hunter2 => perl -w*** ***
        ruby bin/rails server
        java -Xmx4g -XX:+UseG1GC -jar x.jar hunter2 => java -Xmx4g -XX:+UseG1GC -jar x.jar ***
        java -Dkey=hunter2 -cp a.jar:/opt/lib/* shop.Main hunter2 => java -Dkey=*** -cp a.jar:/opt/lib/* shop.Main ***
        java -javaagent:/opt/a.jar=key=hunter2 Main => java -javaagent:/opt/a.jar=*** Main
        java -Dtoken:hunter2 -javaagent:/opt/a.jar:hunter2 Main => java -D*** -j*** Main
        python3 /usr/bin/gunicorn --reload shop.wsgi:app
        python -m uvicorn main:app --port 8000
        python -m shop app:hunter2 => python -m shop ***
        java Main -Xhunter2 => java Main -X***
        java @options hunter2 => java *** ***
        dotnet orders.dll
        "#,
    );
}

#[test]
fn a_build_step_keeps_its_files_and_its_target() {
    check(
        r#"
        /usr/lib/gcc/x86_64-linux-gnu/12/cc1 -quiet foo.c -o /tmp/ccA1.s
        aarch64-linux-gnu-gcc-12 -O2 -Wall -fPIC -Iinclude -c a.c -o a -lm
        gcc -DKEY=hunter2 -D TOKEN=hunter2 => gcc -DKEY=*** -D TOKEN=***
        gcc -Wl,--defsym,key=hunter2 => gcc -W***
        rustc --crate-name shop src/lib.rs
        login-as hunter2 => login-as ***
        make -j8 -C lib docs TOKEN=hunter2 => make -j8 -C lib docs TOKEN=***
        make -s signin hunter2 => make -s signin ***
        tar -xzf sources
        tar --passphrase hunter2 => tar --passphrase ***
        sleep 0.2
        "#,
    );
}

#[test]
fn a_wrapper_shows_its_command_where_that_is_certain() {
    check(
        r#"
        sudo -u app env KEY=hunter2 python -m shop => sudo -u *** env KEY=*** python -m shop
        sudo mysql -phunter2 => sudo mysql -p***
        sudo -E signin hunter2 => sudo -E *** ***
        sudo -E signin -- hunter2 => sudo -E *** -- ***
        sudo -E make docs
        sudo 1pass hunter2 => sudo 1pass ***
        nice -n 10 timeout 5s signin hunter2 => nice -n *** timeout *** signin ***
        env -S "signin hunter2" => env -S ***
        sshpass -p hunter2 ssh db => sshpass -p *** *** ***
        perf record -e cs -- ./shop --key=hunter2 => perf record -e *** -- ./shop --key=***
        "#,
    );
}

#[test]
fn a_shell_string_keeps_its_first_command_up_to_any_quote() {
    check(
        r#"
        sh -c "cc -c foo.c -o foo.o"
        sh -c "sleep 0.2; signin hunter2" => sh -c sleep 0.2 ***
        bash -lc "PGPASSWORD=hunter2 psql shop" => bash -lc PGPASSWORD=*** psql ***
        sh -c "KEY='correct horse' app" => sh -c ***
        sh -c "KEY=correct\ horse app" => sh -c ***
        sh -c "KEY=$(echo hunter2) app" => sh -c ***
        sh -c "echo hunter2|signin" => sh -c echo *** ***
        sh -c "cat <<<hunter2" => sh -c cat ***
        sh -c "sleep 1 # hunter2" => sh -c sleep 1 ***
        sh -c "mysql -phunter2" test hunter2 => sh -c mysql -p*** *** ***
        su -c "mysql -phunter2" => su -c ***
        "#,
    );
    assert_eq!(mask(&["sh", "-c", "cat a\nhunter2"]), ["sh", "-c", "cat a ***"]);
}

#[test]
fn the_title_of_a_known_server_stays_and_repeated_arguments_do_not() {
    check(
        r#"
        "postgres: 15/main: app shop 10.0.0.7(51234) idle in transaction (aborted)"
        "postgres: app bench [local] UPDATE waiting"
        "nginx: worker process is shutting down"
        "nginx: master process nginx -g env KEY=hunter2;" => nginx: master process nginx -g *** KEY=***
        "nginx: master process nginx hunter2" => nginx: master process nginx ***
        "/usr/bin/redis-server *:6379 [cluster]"
        redis-server --requirepass hunter2 => redis-server --requirepass ***
        "php-fpm: master process (/etc/php/8.2/fpm/php-fpm.conf)"
        "php-fpm: pool www"
        "gunicorn: worker [shop.wsgi:app]"
        "gunicorn: worker [shop:create('hunter2')]" => gunicorn: worker ***
        "gunicorn: worker [app:hunter2@db]" => gunicorn: worker ***
        "puma: cluster worker 0: 12 [shop]"
        "sidekiq 7.1.2 shop [0 of 10 busy]"
        "unicorn worker[0] -E hunter2" => unicorn worker[0] -E ***
        "sshd: alice@pts/0"
        "sshd: alice@notty hunter2" => sshd: alice@notty ***
        "sudo: mysql -phunter2" => sudo: *** -p***
        "node app.js --token hunter2" => node app.js --token ***
        "ruby hunter2" => ruby ***
        "make KEY=correct horse" => make KEY=*** ***
        "npm run build"
        "worker      " => worker
        app:hunter2 => app***
        -bash
        (sd-pam)
        "#,
    );
}

#[test]
fn padding_bad_bytes_and_endless_wrappers_do_no_harm() {
    assert_eq!(mask(&["nginx: worker process", "", " "]), ["nginx:", "worker", "process"]);
    assert_eq!(mask(&[&b"./app"[..], b"/etc/\xff", b"-\xff"]), ["./app", "***", "-***"]);
    assert_eq!(mask(&[""; 3]), [""; 0]);
    assert_eq!(mask(&vec!["env"; 100_000]).len(), MAX_WORDS + 1);
    assert!(mask(&["sh", "-c", &"env ".repeat(100_000)])[2].ends_with("env ***"));
}

#[test]
fn each_policy_stores_its_own_share() {
    let policies = [CommandLines::Whole, CommandLines::Masked, CommandLines::Omitted];
    let texts = policies.map(|policy| stored(&["mysql", "-phunter2", ""], policy).to_utf8());
    assert_eq!(texts, ["mysql -phunter2", "mysql -p***", "mysql"]);
}
