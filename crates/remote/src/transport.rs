//! A byte stream to a board's SSH server: direct, or through `ProxyJump` or `ProxyCommand`.

use std::io::{self, ErrorKind, Read};
use std::net::{Ipv4Addr, Shutdown, SocketAddr, TcpListener, TcpStream, ToSocketAddrs};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::Duration;

use report::{Error, Result, error};

use crate::config::Config;
use report::prompt;

/// How long a person may take over the prompts of a jump host.
const PROMPT_TIMEOUT: Duration = Duration::from_secs(300);

/// A stream on which the server has begun to speak. Dropping it ends the proxy, if there is one.
pub struct Transport {
    pub socket: TcpStream,
    proxy: Option<Child>,
}

impl Transport {
    pub fn open(config: &Config) -> Result<Self> {
        let timeout = config.connect_timeout();
        if let Some(jumps) = config.unless_none("proxyjump") {
            let via = format!("the jump host `{jumps}`");
            let hops = jumps.split(',').count() as u32;
            // Try without prompts first.
            // Boards connect in parallel, and a prompt would block the others' use of the terminal.
            return match open_through_proxy(jump(config, jumps, false), &via, config, timeout * (hops + 1)) {
                Err(error) if config.may_prompt && needs_a_person(&error) => prompt::exclusively(|| {
                    open_through_proxy(jump(config, jumps, true), &via, config, PROMPT_TIMEOUT)
                }),
                result => result,
            };
        }
        if let Some(line) = config.unless_none("proxycommand") {
            let line = config.expand(line);
            let mut command = shell(&line);
            if !config.may_prompt {
                forbid_prompts(&mut command);
            }
            return open_through_proxy(command, &format!("the proxy command `{line}`"), config, timeout);
        }
        let socket = dial(config)?;
        await_banner(&socket, timeout).map_err(|why| {
            error!(Unavailable, "{} took the connection but {why}", config.place())
                .hint("check that this is its SSH port, and that the board is not overloaded")
        })?;
        Ok(Self { socket, proxy: None })
    }

    /// Ends the stream, so that nothing waits on it any more.
    pub fn close(&self) {
        drop(self.socket.shutdown(Shutdown::Both));
    }
}

impl Drop for Transport {
    fn drop(&mut self) {
        self.close();
        if let Some(proxy) = &mut self.proxy {
            drop(proxy.kill());
            drop(proxy.wait());
        }
    }
}

/// Two connected sockets. They are TCP because Windows can poll nothing else.
pub fn socket_pair() -> io::Result<(TcpStream, TcpStream)> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    let near = TcpStream::connect(listener.local_addr()?)?;
    loop {
        let (far, peer) = listener.accept()?;
        if peer == near.local_addr()? {
            near.set_nodelay(true)?;
            far.set_nodelay(true)?;
            return Ok((near, far));
        }
    }
}

fn dial(config: &Config) -> Result<TcpStream> {
    let timeout = config.connect_timeout();
    let mut failure = io::Error::other("it has no address of the family that `AddressFamily` asks for");
    for address in resolve(config)? {
        match TcpStream::connect_timeout(&address, timeout) {
            Ok(socket) => {
                socket.set_nodelay(true)?;
                return Ok(socket);
            }
            Err(cause) => failure = cause,
        }
    }
    let unreachable = "check that the board is on, and on a network that this machine reaches";
    let (why, hint) = match failure.kind() {
        ErrorKind::ConnectionRefused => (
            "the connection was refused".to_owned(),
            "check the port, and start the board's SSH server: `sudo systemctl enable --now ssh`",
        ),
        ErrorKind::TimedOut => (format!("no answer within {} s", timeout.as_secs()), unreachable),
        _ => (failure.to_string(), unreachable),
    };
    Err(error!(Unavailable, "cannot connect to {}: {why}", config.place()).hint(hint))
}

fn resolve(config: &Config) -> Result<Vec<SocketAddr>> {
    // The system's resolver takes no time limit, so it is left behind on a thread if need be.
    let (sender, answer) = mpsc::channel();
    let name = (config.host.clone(), config.port);
    thread::spawn(move || drop(sender.send(name.to_socket_addrs())));
    let why = match answer.recv_timeout(config.connect_timeout()) {
        Ok(Ok(addresses)) => {
            let unwanted = |address: &SocketAddr| if address.is_ipv4() { "inet6" } else { "inet" };
            return Ok(addresses.filter(|one| config.get("addressfamily") != Some(unwanted(one))).collect());
        }
        Ok(Err(cause)) => cause.to_string().replace("failed to lookup address information: ", ""),
        Err(_) => "the name server did not answer".to_owned(),
    };
    Err(error!(Unavailable, "cannot find the host `{}`: {why}", config.host)
        .hint("check the spelling, give the board's IP address, or add a `Host` entry to your SSH config"))
}

/// Waits for the server's first byte. The error says what the server did instead.
fn await_banner(socket: &TcpStream, timeout: Duration) -> Result<(), String> {
    let first = socket.set_read_timeout(Some(timeout)).and_then(|()| socket.peek(&mut [0]));
    match first.map_err(|cause| cause.kind()) {
        Ok(1..) => Ok(()),
        Err(ErrorKind::WouldBlock | ErrorKind::TimedOut) => {
            Err(format!("said nothing for {} s", timeout.as_secs()))
        }
        _ => Err("hung up".to_owned()),
    }
}

/// The `ssh -W` command that reaches the board through the comma-separated hosts in `jumps`.
fn jump(config: &Config, jumps: &str, may_prompt: bool) -> Command {
    let mut ssh = Command::new("ssh");
    if let Some(file) = &config.file {
        ssh.arg("-F").arg(file);
    }
    if !may_prompt {
        forbid_prompts(ssh.args(["-o", "BatchMode=yes"]));
    }
    let jumps = config.expand(jumps);
    let (earlier, last) = jumps.rsplit_once(',').unwrap_or(("", &jumps));
    if !earlier.is_empty() {
        ssh.args(["-J", earlier]);
    }
    ssh.arg("-W").arg(format!("[{}]:{}", config.host, config.port)).arg("--");
    // `ssh` takes a port only in a URL.
    ssh.arg(if last.contains(':') && !last.starts_with("ssh://") {
        format!("ssh://{last}")
    } else {
        last.into()
    });
    ssh
}

/// Makes prompts fail in every `ssh` that `command` starts. `BatchMode` would cover only the first one.
fn forbid_prompts(command: &mut Command) {
    command.env("SSH_ASKPASS_REQUIRE", "force").env("SSH_ASKPASS", "false");
}

/// Whether OpenSSH's complaint in `error` is one that a password or a "yes" on the terminal could resolve.
fn needs_a_person(error: &Error) -> bool {
    ["Permission denied", "Host key verification failed"].iter().any(|text| error.message.contains(text))
}

fn shell(line: &str) -> Command {
    let (program, flag, prefix) = if cfg!(windows) { ("cmd", "/C", "") } else { ("sh", "-c", "exec ") };
    let mut command = Command::new(program);
    command.arg(flag).arg(format!("{prefix}{line}"));
    command
}

/// Starts the proxy `command`, and waits until the server speaks through it. `via` names the proxy in errors.
fn open_through_proxy(command: Command, via: &str, config: &Config, timeout: Duration) -> Result<Transport> {
    let failed = |why: String| {
        error!(Unavailable, "cannot reach {} through {via}: {why}", config.place())
            .hint(format!("check that `ssh {}` works from here", config.alias))
    };
    let (transport, proxy_stderr) =
        spawn(command).map_err(|cause| failed(format!("it cannot start: {cause}")))?;
    let Err(why) = await_banner(&transport.socket, timeout) else { return Ok(transport) };
    drop(transport);
    let said = proxy_stderr.recv_timeout(Duration::from_millis(500)).unwrap_or_default();
    Err(failed(if said.is_empty() { format!("it {why}") } else { said }))
}

/// Starts a proxy with a socket for its input and output. What it wrote to stderr arrives when it ends.
fn spawn(mut command: Command) -> io::Result<(Transport, Receiver<String>)> {
    let (socket, mut incoming) = socket_pair()?;
    let mut outgoing = incoming.try_clone()?;
    let mut proxy = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
    let pipes = proxy.stdin.take().zip(proxy.stdout.take()).zip(proxy.stderr.take());
    let ((mut stdin, mut stdout), mut stderr) = pipes.expect("all three are piped");
    thread::spawn(move || forward(&mut outgoing, &mut stdin));
    thread::spawn(move || {
        drop(forward(&mut stdout, &mut incoming));
        incoming.shutdown(Shutdown::Both)
    });
    let (sender, proxy_stderr) = mpsc::channel();
    thread::spawn(move || {
        let mut text = Vec::new();
        drop(stderr.by_ref().take(4096).read_to_end(&mut text));
        drop(sender.send(String::from_utf8_lossy(&text).trim().lines().collect::<Vec<_>>().join("; ")));
        io::copy(&mut stderr, &mut io::sink())
    });
    Ok((Transport { socket, proxy: Some(proxy) }, proxy_stderr))
}

/// Copies until the end. `io::copy` would splice on Linux, which holds the pipe's lock while it waits.
fn forward(from: &mut impl Read, to: &mut impl io::Write) -> io::Result<()> {
    let mut buffer = vec![0; 1 << 16];
    loop {
        match crate::frame::read_some(from, &mut buffer)? {
            0 => return Ok(()),
            length => to.write_all(&buffer[..length])?,
        }
    }
}
