//! nginx, as the backend that every side calls, and as a rival with its Lua module.

use std::net::{SocketAddr, TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::programs::{Running, on, peer};

const REPLY_BYTES: usize = 900;

/// The backend answers no other path.
const PATHS: [&str; 6] = ["/users/1001", "/accounts/1001", "/coupons/1001", "/locks", "/orders", "/payments"];

/// What the backend answers. It has the fields that the flows use, among others of the usual kinds. Those fields differ
/// from path to path, so that a side which makes the wrong call gives a wrong answer.
pub fn reply(path: &str) -> Value {
    let place = PATHS.iter().position(|&known| known == path).expect("the backend has the path");
    let order = |number: u32| json!({"id": 7000 + number, "sku": format!("teapot-{number}"), "price": 12.5, "paid": true});
    let mut reply = json!({
        "id": 1001 + place, "name": "Ann Example", "email": "ann@example.com", "amount": 1250 + place, "count": 3 + place, "active": true,
        "address": {"street": "1 High Street", "city": "Springfield", "postcode": "12345", "country": "GB"},
        "tags": ["tea", "coffee", "returning", "newsletter"], "orders": Vec::from_iter((0..9).map(order)), "note": "",
    });
    reply["note"] = "n".repeat(REPLY_BYTES - reply.to_string().len()).into();
    reply
}

/// A backend that gives each path's [`reply`], at three URLs. It stops when this is dropped.
pub struct Backend {
    _nginx: Running,
    folder: TempDir,
    pub url: String,
    /// HTTP/1.1 over TLS.
    pub tls_url: String,
    /// HTTP/2 over TLS.
    pub http2_url: String,
}

impl Backend {
    pub fn start(cores: &str) -> Self {
        let folder = tempfile::tempdir().expect("there is a temporary folder");
        make_certificate(folder.path());
        let [plain, tls, http2] = free_addresses();
        let locations = PATHS.map(|path| format!("location = {path} {{ return 200 '{}'; }}", reply(path)));
        let server = format!(
            "server {{
                 listen {plain} backlog=4096; listen {tls} ssl backlog=4096; listen {http2} ssl http2;
                 ssl_certificate cert.pem; ssl_certificate_key key.pem; ssl_protocols TLSv1.3; ssl_ecdh_curve X25519;
                 http2_max_concurrent_streams 1000;
                 {} location / {{ return 404; }}
             }}",
            locations.concat()
        );
        Self {
            _nginx: start(on(cores, "nginx"), folder.path(), "", &server, plain),
            folder,
            url: format!("http://{plain}"),
            tls_url: format!("https://{tls}"),
            http2_url: format!("https://{http2}"),
        }
    }

    /// The file that a client must trust.
    pub fn certificate(&self) -> PathBuf {
        self.folder.path().join("cert.pem")
    }
}

/// Serves user-home with `peers/home.lua`, and gives its URL. `folder` is for nginx's own files.
pub fn start_lua_rival(cores: &str, folder: &Path, backend: &Backend) -> (Running, String) {
    let root =
        std::env::var("NGINX_LUA_ROOT").expect("`bench/run` says where Debian's packages are unpacked");
    let triplet = format!("{}-linux-gnu", std::env::consts::ARCH);
    let libraries = format!("{root}/usr/lib/{triplet}");
    let modules = ["ndk_http_module", "ngx_http_lua_module"]
        .map(|module| format!("load_module {root}/usr/lib/nginx/modules/{module}.so;"));
    let [address] = free_addresses();
    let calls = [("users", 800), ("accounts", 500), ("coupons", 300)].map(|(path, millis)| {
        format!(
            "location ^~ /shop/{path}/ {{
                 internal; proxy_pass http://shop/{path}/; proxy_connect_timeout {millis}ms; proxy_read_timeout {millis}ms;
             }}"
        )
    });
    let server = format!(
        r#"lua_package_path "{root}/usr/share/lua/5.1/?.lua;;"; lua_package_cpath "{libraries}/lua/5.1/?.so;;";
           upstream shop {{ server {shop}; keepalive 512; keepalive_requests 1000000000; }}
           server {{
               listen {address} backlog=4096;
               proxy_http_version 1.1; proxy_set_header Connection "";
               {calls}
               location ~ ^/users/(\d+)/home$ {{ content_by_lua_file {script}; }}
           }}"#,
        shop = backend.url.trim_start_matches("http://"),
        calls = calls.concat(),
        script = peer("home.lua").display(),
    );
    let mut nginx = on(cores, format!("{root}/usr/sbin/nginx"));
    nginx.env("LD_LIBRARY_PATH", format!("{libraries}:{root}/lib/{triplet}"));
    (start(nginx, folder, &modules.concat(), &server, address), format!("http://{address}"))
}

/// Starts one process, and waits until it listens at `address`. Its errors go to `error.log` in `folder`.
fn start(mut nginx: Command, folder: &Path, modules: &str, server: &str, address: SocketAddr) -> Running {
    let scratch = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
        .map(|kind| format!("{kind}_temp_path .;"))
        .concat();
    let settings = format!(
        "{modules} daemon off; master_process off; pcre_jit on; pid nginx.pid; error_log error.log;
         events {{ worker_connections 4096; }}
         http {{ {scratch} access_log off; keepalive_requests 1000000000; default_type application/json; {server} }}"
    );
    std::fs::write(folder.join("nginx.conf"), settings).expect("the folder can be written");
    let running = Running::start(nginx.args(["-e", "stderr", "-c", "nginx.conf", "-p"]).arg(folder));
    let is_up = (0..100).any(|_| {
        std::thread::sleep(Duration::from_millis(50));
        TcpStream::connect(address).is_ok()
    });
    assert!(is_up, "nginx did not start");
    running
}

fn free_addresses<const N: usize>() -> [SocketAddr; N] {
    let held = [(); N].map(|()| TcpListener::bind("127.0.0.1:0").expect("a loopback port is free"));
    held.each_ref().map(|listener| listener.local_addr().expect("it is bound"))
}

fn make_certificate(folder: &Path) {
    let arguments = "req -x509 -noenc -newkey ec -pkeyopt ec_paramgen_curve:P-256 -keyout key.pem -out cert.pem \
        -subj /CN=backend -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE";
    let made = Command::new("openssl").args(arguments.split(' ')).current_dir(folder).output();
    assert!(made.is_ok_and(|made| made.status.success()), "openssl made no certificate");
}
