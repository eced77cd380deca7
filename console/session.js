// Who is signed in, and what they may do.

import { ACCESS, storeToken } from "./api.js";
import { watch } from "./feeds.js";

/** @import {Feed} from "./feeds.js" */
/** @import {Access} from "./types.js" */

/** @returns {Feed<Access>} */
export const watchAccess = () => watch(ACCESS, 30);

/** @returns {string | false} Why actions are off, if they are. */
export const readOnly = () => watchAccess().data?.access !== "operator" && "This needs an operator's token";

/** Loads the page again, so that no reply and no draft outlives the token. */
export function signOut() {
  storeToken(null);
  location.reload();
}
