// weft's own methods. They use only the public interface, as a user's would.
#pragma once

#include <weft/autograd/factories.h>
#include <weft/autograd/ops.h>
#include <weft/training/method.h>

namespace weft::training::methods {

Recipe barlow();
WEFT_API Recipe vicreg();
Recipe simclr();
WEFT_API Recipe lejepa();
Recipe byol();
Recipe simsiam();
Recipe moco();
WEFT_API Recipe swav();
WEFT_API Recipe dino();
Recipe mae();

}  // namespace weft::training::methods
