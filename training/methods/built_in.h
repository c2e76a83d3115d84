// weft's own methods. They use only the public interface, as a user's would.
#pragma once

#include <weft/autograd/factories.h>
#include <weft/autograd/ops.h>
#include <weft/training/method.h>

namespace weft::training::methods {

Recipe barlow();
Recipe vicreg();
Recipe simclr();
Recipe lejepa();
Recipe byol();
Recipe simsiam();
Recipe moco();
Recipe swav();
Recipe dino();
Recipe mae();
Recipe distil();

}  // namespace weft::training::methods
