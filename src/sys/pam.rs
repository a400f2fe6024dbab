//! PAM's account check and session, through `libpam.so.0`, which is loaded at run time.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::ptr;

pub const SERVICE: &CStr = c"cronward";

const SUCCESS: c_int = 0;
const CONVERSATION_ERROR: c_int = 19;
const ITEM_TTY: c_int = 3;
const ESTABLISH_CREDENTIALS: c_int = 0x2;
const DELETE_CREDENTIALS: c_int = 0x4;
const REINITIALIZE_CREDENTIALS: c_int = 0x8;
const SILENT: c_int = 0x8000;

type Handle = *mut c_void;

#[repr(C)]
struct Conversation {
    answer: extern "C" fn(c_int, *const c_void, *mut c_void, *mut c_void) -> c_int,
    data: *mut c_void,
}

/// There is nobody to ask.
extern "C" fn refuse(_: c_int, _: *const c_void, _: *mut c_void, _: *mut c_void) -> c_int {
    CONVERSATION_ERROR
}

/// Never unloaded, so its functions stay valid.
#[derive(Clone, Copy)]
struct Library(*mut c_void);

impl Library {
    fn load() -> Option<Self> {
        // SAFETY: the name is a C string, and libpam's initialisers have no preconditions.
        let library =
            unsafe { libc::dlopen(c"libpam.so.0".as_ptr(), libc::RTLD_NOW | libc::RTLD_GLOBAL) };
        (!library.is_null()).then_some(Self(library))
    }

    /// # Safety
    ///
    /// `F` is a function pointer with the signature that the named function has.
    unsafe fn function<F>(self, name: &CStr) -> Result<F, String> {
        // SAFETY: the library is loaded, and the caller vouches for the type.
        let function = unsafe {
            std::mem::transmute_copy::<_, Option<F>>(&libc::dlsym(self.0, name.as_ptr()))
        };
        function.ok_or_else(|| format!("libpam lacks {}", name.to_string_lossy()))
    }
}

/// An open session, which ends when this is dropped.
pub struct Session {
    library: Library,
    handle: Handle,
    is_open: bool,
}

impl Session {
    /// Checks the account and opens a session, with no authentication. `folder` stands in for
    /// /etc/pam.d. `None` on a host that has no PAM at all.
    pub fn open(user: &str, folder: Option<&Path>) -> Result<Option<Self>, String> {
        let library = match Library::load() {
            Some(library) => library,
            None if Path::new("/etc/pam.d")
                .try_exists()
                .is_ok_and(|exists| !exists) =>
            {
                return Ok(None);
            }
            None => return Err("cannot load libpam.so.0".into()),
        };

        let mut session = Self::start(library, user, folder)?;
        // SAFETY: that is pam_set_item's signature, and it copies the string.
        unsafe {
            library
                .function::<extern "C" fn(Handle, c_int, *const c_char) -> c_int>(c"pam_set_item")?(
                session.handle,
                ITEM_TTY,
                c"cron".as_ptr(),
            )
        };

        let refused = |what| move |why| format!("PAM refused {what} `{user}`: {why}");
        session
            .step(c"pam_acct_mgmt", SILENT)
            .map_err(refused("the account"))?;
        session
            .step(c"pam_setcred", ESTABLISH_CREDENTIALS | SILENT)
            .map_err(refused("credentials to"))?;
        session
            .step(c"pam_open_session", SILENT)
            .map_err(refused("a session to"))?;
        session.is_open = true;
        // SAFETY: closelog has no preconditions.
        unsafe { libc::closelog() };
        Ok(Some(session))
    }

    fn start(library: Library, user: &str, folder: Option<&Path>) -> Result<Self, String> {
        type Start =
            extern "C" fn(*const c_char, *const c_char, *const Conversation, *mut Handle) -> c_int;
        type StartIn = extern "C" fn(
            *const c_char,
            *const c_char,
            *const Conversation,
            *const c_char,
            *mut Handle,
        ) -> c_int;

        let c_string = |bytes: &[u8]| CString::new(bytes).map_err(|error| error.to_string());
        let (user, folder) = (
            c_string(user.as_bytes())?,
            folder
                .map(|folder| c_string(folder.as_os_str().as_bytes()))
                .transpose()?,
        );
        let (conversation, mut handle) = (
            Conversation {
                answer: refuse,
                data: ptr::null_mut(),
            },
            ptr::null_mut(),
        );
        // SAFETY: those are the two signatures. Both copy the strings and the conversation.
        let status = unsafe {
            match folder {
                Some(folder) => library.function::<StartIn>(c"pam_start_confdir")?(
                    SERVICE.as_ptr(),
                    user.as_ptr(),
                    &conversation,
                    folder.as_ptr(),
                    &mut handle,
                ),
                None => library.function::<Start>(c"pam_start")?(
                    SERVICE.as_ptr(),
                    user.as_ptr(),
                    &conversation,
                    &mut handle,
                ),
            }
        };
        if status != SUCCESS {
            return Err("cannot start PAM; see /etc/pam.d/cronward".into());
        }
        Ok(Self {
            library,
            handle,
            is_open: false,
        })
    }

    /// Calls one of the functions that take the handle and a number.
    fn step(&self, name: &CStr, flags: c_int) -> Result<(), String> {
        // SAFETY: every name that this module passes has that signature, and the handle is live.
        // pam_strerror returns a static string for any code.
        unsafe {
            let status = self
                .library
                .function::<extern "C" fn(Handle, c_int) -> c_int>(name)?(
                self.handle, flags
            );
            if status == SUCCESS {
                return Ok(());
            }
            let describe = self
                .library
                .function::<extern "C" fn(Handle, c_int) -> *const c_char>(c"pam_strerror")?;
            Err(CStr::from_ptr(describe(ptr::null_mut(), status))
                .to_string_lossy()
                .into_owned())
        }
    }

    /// Lets modules such as pam_group add to the groups, once those are set.
    pub fn renew_credentials(&self) {
        let _ = self.step(c"pam_setcred", REINITIALIZE_CREDENTIALS | SILENT);
        // The keeper may share this process's memory, but not a descriptor that a module has just opened.
        // SAFETY: closelog has no preconditions.
        unsafe { libc::closelog() };
    }

    /// The session's variables, each as `NAME=value`.
    pub fn variables(&self) -> Vec<Vec<u8>> {
        let mut variables = Vec::new();
        // SAFETY: that is pam_getenvlist's signature. It returns null, or an array of C strings that
        // ends in null. Neither is freed: the caller is about to exec.
        unsafe {
            let list = self
                .library
                .function::<extern "C" fn(Handle) -> *const *const c_char>(c"pam_getenvlist");
            let mut entry = list.map_or(ptr::null(), |list| list(self.handle));
            while !entry.is_null() && !(*entry).is_null() {
                variables.push(CStr::from_ptr(*entry).to_bytes().to_vec());
                entry = entry.add(1);
            }
        }
        variables
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        if self.is_open {
            let _ = self.step(c"pam_setcred", DELETE_CREDENTIALS | SILENT);
            let _ = self.step(c"pam_close_session", SILENT);
        }
        let _ = self.step(c"pam_end", SUCCESS);
    }
}

/// Keeps the service's modules loaded for good, and calls none of them.
pub fn load_modules(user: &str, folder: Option<&Path>) {
    std::mem::forget(Library::load().map(|library| Session::start(library, user, folder)));
}

/// Modules log through syslog(3), which blocks while the log is stalled. `muted` keeps them from it.
pub fn set_module_log(muted: bool) {
    // SAFETY: the name is static, as openlog needs it to be; setlogmask takes only an integer.
    unsafe {
        libc::openlog(c"CRON".as_ptr(), libc::LOG_PID, libc::LOG_CRON);
        libc::setlogmask(if muted { 1 << libc::LOG_EMERG } else { 0xff });
    }
}
