// What libweft exports. Every other symbol is hidden.
#pragma once

/// Marks a function or a class that is used from outside libweft. In a header that is not
/// installed, it serves weft's own backends, command and tests, and may change in any release.
#define WEFT_API [[gnu::visibility("default")]]
