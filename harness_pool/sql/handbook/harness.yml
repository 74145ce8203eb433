extends: top
description: For not knowing which clause a kind of question needs.
