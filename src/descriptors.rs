//! The limit on open files, of which every connection takes one.

/// Raises the limit from the customary 1,024 as far as is allowed, so that the APIs' own limits are the ones met.
#[cfg(unix)]
#[allow(unsafe_code)]
pub fn raise_limit() {
    const ENOUGH: libc::rlim_t = 10_240;
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: both calls get a pointer to a live `rlimit`.
    let is_raised = unsafe {
        libc::getrlimit(libc::RLIMIT_NOFILE, &mut limit) == 0 && {
            limit.rlim_cur = limit.rlim_cur.max(ENOUGH.min(limit.rlim_max));
            libc::setrlimit(libc::RLIMIT_NOFILE, &limit) == 0
        }
    };
    if !is_raised {
        tracing::debug!("could not raise the limit on open files: {}", std::io::Error::last_os_error());
    }
}

#[cfg(not(unix))]
pub fn raise_limit() {}
